// A refused call in C++, under names whose mangled forms are long.
#include <infiniband/verbs.h>

namespace storage::messenger {

template <class... Parts> struct an_option_whose_name_is_long_enough_to_matter {};
using option = an_option_whose_name_is_long_enough_to_matter<int, char>;

struct Connection {
	__attribute__((noipa)) bool create_queue(ibv_context *context, option, const char *) const
	{
		return ibv_create_cq(context, 0, nullptr, nullptr, 0) != nullptr;
	}
};

template <class Options> struct Worker {
	template <class Result> __attribute__((noipa)) Result start(ibv_context *context)
	{
		return Connection().create_queue(context, option(), "") + 1;
	}
};

} // namespace storage::messenger

int main()
{
	using namespace storage::messenger;
	Worker<an_option_whose_name_is_long_enough_to_matter<option, option>> worker;

	return worker.start<int>(ibv_open_device(ibv_get_device_list(nullptr)[0])) != 1;
}
