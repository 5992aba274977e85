# Processes share a fabric only if they agree on every layout and message in it. So its version is
# a hash of the types and constants in the files below. Comments and spacing do not count.

function(av_fabric_version source result)
  set(patterns
    cause/* ipc/* topology/* memory/* os/yield.* wire/cm_mad.h
    device/published.h device/device.h device/keys.h device/record.h device/receive.h
    link/local/completion_ring.h link/local/note.h link/local/groups.c link/roce/udp/parting.h
    cm/port_table.* diag/counters.* diag/watch/status_query.* diag/watch/qp_counters.h
    device/timing.h scif/channel.h scif/link.h scif/listener.c scif/ports.c
    diag/watch/resources.h diag/watch/check/losses.h subnet/agents.* subnet/delivery.*)
  list(TRANSFORM patterns PREPEND ${source}/)
  file(GLOB_RECURSE files ${patterns})
  list(FILTER files INCLUDE REGEX "\\.(c|h|def)$")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})

  set(comment "/\\*[^*]*\\*+([^/*][^*]*\\*+)*/")
  set(type "(struct|union|enum) [a-z0-9_ ]*{\n(([^}\n][^\n]*)?\n)*}")
  set(layouts "")
  foreach(file IN LISTS files)
    file(READ ${file} text)
    string(REGEX REPLACE "${comment}" "" text "${text}")
    string(REGEX MATCHALL "\n(${type}|(#define|typedef|AV_CAUSE)[^\n]*)" found "${text}")
    string(APPEND layouts "${found}")
  endforeach()
  string(REGEX REPLACE "[ \t\n]+" "" layouts "${layouts}")
  string(SHA256 hash "${layouts}")
  # 0 means that a fabric is still being set up, so the first digit is fixed.
  string(SUBSTRING ${hash} 0 7 hash)
  set(${result} 0x1${hash}U PARENT_SCOPE)
endfunction()
