// Usage: on_gloo ibverbs|tcp DIRECTORY ROUNDS RANKS RANK
//
// One rank of Gloo's ring allreduce. The ranks meet in the directory. Rank 0 prints the time.
#include <gloo/allreduce_ring_chunked.h>
#include <gloo/barrier_all_to_all.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/ibverbs/device.h>
#include <gloo/transport/tcp/device.h>

#include <chrono>
#include <cstdio>

constexpr int elements = 1 << 20;

static std::shared_ptr<gloo::transport::Device> open_device(const std::string &transport)
{
	namespace ibverbs = gloo::transport::ibverbs;

	if (transport == "tcp")
		return gloo::transport::tcp::CreateDevice("127.0.0.1");
	return ibverbs::CreateDevice({ibverbs::getDeviceNames().at(0), 1, 0});
}

int main(int argc, char **argv)
{
	if (argc != 6)
		return 2;

	const int rounds = std::stoi(argv[3]), ranks = std::stoi(argv[4]),
		  rank = std::stoi(argv[5]);
	auto device = open_device(argv[1]);
	auto context = std::make_shared<gloo::rendezvous::Context>(rank, ranks);
	gloo::rendezvous::FileStore store(argv[2]);

	context->connectFullMesh(store, device);

	std::vector<int> values(elements);
	gloo::AllreduceRingChunked<int> allreduce(context, {values.data()}, elements);
	gloo::BarrierAllToAll barrier(context);
	std::chrono::duration<double, std::milli> time{};

	// Round 0 warms up.
	for (int round = 0; round <= rounds; round++) {
		for (int i = 0; i < elements; i++)
			values[i] = i + round * rank;
		barrier.run();

		auto start = std::chrono::steady_clock::now();

		allreduce.run();
		if (round)
			time += std::chrono::steady_clock::now() - start;
		for (int i = 0; i < elements; i++) {
			if (values[i] != i * ranks + round * ranks * (ranks - 1) / 2) {
				std::fprintf(stderr, "rank %d has a wrong sum at %d\n", rank, i);
				return 1;
			}
		}
	}
	if (!rank)
		std::printf("allreduce %f\n", time.count() / rounds);

	// The allreduce never waits for the completions of its sends, and a buffer's destructor
	// aborts while one is unpolled. So no destructor runs, and each rank leaves when all are
	// done.
	store.set("done" + std::to_string(rank), {'1'});
	for (int other = 0; other < ranks; other++)
		store.wait({"done" + std::to_string(other)});
	std::exit(0);
}
