/* What `ps`, `top` and `doctor` print alike. */
#include "programs/cli/view.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "os/clock.h"
#include "os/settings.h"

struct av_cell av_cell(const char *format, ...)
{
	struct av_cell cell;
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(cell.text, sizeof(cell.text), format, arguments);
	va_end(arguments);
	return cell;
}

struct av_cell av_size_cell(uint64_t bytes)
{
	struct av_cell cell;
	struct av_text text = av_text_in(cell.text, sizeof(cell.text));

	av_text_add_size(&text, bytes);
	return cell;
}

struct av_cell av_rate_cell(uint64_t bytes, double seconds)
{
	return av_size_cell((uint64_t)((double)bytes / seconds));
}

struct av_cell av_device_cell(const struct av_status_head *head, unsigned index)
{
	return av_cell("%s%u", head->as_mlx5 ? "mlx5_" : "anyverbs", index);
}

struct av_cell av_host_cell(const struct av_status_process *process)
{
	return av_in_cluster()
		       ? av_cell(" on %s", av_host_name(av_fabric_host(process->member)).text)
		       : (struct av_cell){""};
}

struct av_cell av_name_cell(const struct av_status_process *process)
{
	struct av_cell cell;
	struct av_text text = av_text_in(cell.text, sizeof(cell.text));

	av_text_add_plain(&text, process->name, strnlen(process->name, sizeof(process->name)));
	return cell;
}

void av_print_in(enum av_colour colour, const char *format, ...)
{
	bool coloured = colour && av_wants_colour(STDOUT_FILENO);
	va_list arguments;

	if (coloured)
		printf("\033[%dm", colour);
	va_start(arguments, format);
	vprintf(format, arguments);
	va_end(arguments);
	if (coloured)
		fputs("\033[0m", stdout);
}

bool av_view_fabric(struct av_status_query *query, bool with_objects)
{
	if (av_settings()->invalid)
		return false;
	int error = av_status_query_take(query, with_objects, AV_SECOND);

	if (error == ENOMEM)
		av_say(AV_ERROR, "cannot list the fabric's processes: %s", strerror(error));
	return !error;
}
