# What other vendors' libraries import from libibverbs. They must load, and since none of them ever
# gets a device, they call nothing here but verbs_register_driver. The version of these symbols
# changes with the releases of rdma-core, about five a year, so each is exported under all of them.
set(first_release 17)
set(last_release 128)

# Those that return a pointer, and those that return an errno or nothing.
set(private_constructors
  _verbs_init_and_alloc_context verbs_open_device ibv_dmabuf_heap_alloc
  ibv_dmabuf_heap_cc_shared_init)
set(private_calls
  __ioctl_final_num_attrs __verbs_log execute_ioctl ibv_dmabuf_heap_destroy ibv_dmabuf_heap_free
  ibv_get_fw_ver ibv_read_ibdev_sysfs_file verbs_init_cq verbs_set_ops verbs_uninit_context)
# ibv_cmd_*, the kernel's commands.
set(commands
  advise_mr alloc_dm alloc_dmah alloc_mw alloc_pd attach_mcast close_xrcd create_ah
  create_comp_cntr create_counters create_cq create_cq_ex create_cq_ex2 create_flow
  create_flow_action_esp create_qp create_qp_ex create_qp_ex2 create_rwq_ind_table create_srq
  create_srq_ex create_wq dealloc_mw dealloc_pd dereg_mr destroy_ah destroy_comp_cntr
  destroy_counters destroy_cq destroy_flow destroy_flow_action destroy_qp destroy_rwq_ind_table
  destroy_srq destroy_wq detach_mcast export_dmabuf_fd free_dm free_dmah get_context inc_comp_cntr
  inc_err_comp_cntr modify_cq modify_flow_action_esp modify_qp modify_qp_ex modify_srq modify_wq
  open_qp open_xrcd poll_cq post_recv post_send post_srq_recv qp_attach_comp_cntr
  query_comp_cntr_caps query_context query_device query_device_any query_device_ex query_mr
  query_port query_port_speed query_qp query_srq read_comp_cntr read_counters read_err_comp_cntr
  reg_dm_mr reg_dmabuf_mr reg_mr reg_mr_ex req_notify_cq rereg_mr resize_cq set_comp_cntr
  set_err_comp_cntr)
list(TRANSFORM commands PREPEND ibv_cmd_)
list(APPEND private_calls ${commands})

# The rdma-core of this machine may be newer than these lists.
find_library(SYSTEM_IBVERBS ibverbs REQUIRED)
execute_process(COMMAND ${CMAKE_NM} --dynamic --defined-only ${SYSTEM_IBVERBS}
  OUTPUT_VARIABLE installed)
string(REGEX MATCHALL "T [a-z_0-9]+@+IBVERBS_PRIVATE" installed "${installed}")
list(TRANSFORM installed REPLACE "^T |@.*" "")
list(FILTER installed EXCLUDE REGEX "^verbs_register_driver")
list(APPEND private_calls ${installed})
list(REMOVE_DUPLICATES private_calls)
list(REMOVE_ITEM private_calls ${private_constructors} ibv_query_gid_type ibv_wr_opcode_str)

foreach(release RANGE ${first_release} ${last_release})
  list(APPEND releases ${release})
  string(APPEND private_nodes "IBVERBS_PRIVATE_${release} { };\n")
endforeach()
foreach(names releases private_constructors private_calls)
  list(JOIN ${names} "," ${names})
endforeach()
