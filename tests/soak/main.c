/* The soak test's command line. It starts itself again for each worker. */
#include <fcntl.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "soak/board.h"
#include "support/harness.h"

#define LARGEST 1000000000

static const char usage[] =
	"Usage: ./dev soak [--seconds N] [--kills N] [--seed N]\n"
	"  --seconds  how long to run; default 1800\n"
	"  --kills    how many processes to kill meanwhile; default one each second\n"
	"  --seed     decides the work and the victims, but not their timing; default 1\n";

struct board *board;

static unsigned parse(const char *text, unsigned least)
{
	char *end;
	long long number = strtoll(text, &end, 10);

	if (end == text || *end || number < least || number > LARGEST) {
		fprintf(stderr, "soak: \"%s\" is not a number from %u to %d\n", text, least,
			LARGEST);
		exit(2);
	}
	return (unsigned)number;
}

static void map_board(void)
{
	int file = open(BOARD_FILE, O_RDWR | O_CREAT | O_CLOEXEC, 0600);

	if (file < 0 || ftruncate(file, sizeof(*board)))
		fail_with("cannot make %s: %m", BOARD_FILE);
	board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
	assert_ptr_not_equal(board, MAP_FAILED);
	close(file);
}

int main(int argc, char **argv)
{
	static const struct option options[] = {{"seconds", required_argument, NULL, 't'},
						{"kills", required_argument, NULL, 'k'},
						{"seed", required_argument, NULL, 's'},
						{"worker", required_argument, NULL, 'w'},
						{"life", required_argument, NULL, 'l'},
						{"help", no_argument, NULL, 'h'},
						{0}};
	unsigned seconds = 1800, kills = 0, seed = 1, worker = WORKERS, life = 0;

	for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
		switch (option) {
		case 't':
			seconds = parse(optarg, 10);
			break;
		case 'k':
			kills = parse(optarg, 1);
			break;
		case 's':
			seed = parse(optarg, 0);
			break;
		case 'w':
			worker = parse(optarg, 0);
			break;
		case 'l':
			life = parse(optarg, 0);
			break;
		default:
			fputs(usage, option == 'h' ? stdout : stderr);
			return option == 'h' ? 0 : 2;
		}
	}
	if (optind < argc || !getenv("ON_A") || !getenv("ON_B")) {
		fputs(usage, stderr);
		return 2;
	}
	setenv("CMOCKA_TEST_ABORT", "1", 1);
	setvbuf(stdout, NULL, _IOLBF, 0);
	map_board();
	if (worker < WORKERS)
		work(worker, life);
	return supervise(seconds, kills ? kills : seconds, seed);
}
