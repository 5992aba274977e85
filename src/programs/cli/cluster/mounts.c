/*
 * Nothing can be added to sysfs or to the machine's /dev. So each directory that needs entries of
 * ours is covered by one in a tmpfs, where the real entries are mounted again beside them. All the
 * cluster's files are in that tmpfs, which no other mount namespace sees.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "programs/cli/cluster/cluster.h"
#include "sysfs/paths.h"
#include "sysfs/tree.h"
#include "wire/gid.h"

/* Any directory outside /dev would do for building the new one. */
#define NEW_DEV "/sys/class"
#define REAL_DEV "anyverbs/dev"
#define FRESH_SYSFS AV_CLUSTER_DIRECTORY "/sys"
#define STORE AV_CLUSTER_DIRECTORY "/store"
#define BOOT_ID "/proc/sys/kernel/random/boot_id"
#define BLANKS " \t"

struct path {
	char text[512];
};

static struct path join(const char *directory, const char *name)
{
	struct path path;

	errno = ENAMETOOLONG;
	av_must(snprintf(path.text, sizeof(path.text), "%s/%s", directory, name) <
			(int)sizeof(path.text),
		"name a file in %s", directory);
	return path;
}

static void make_directory(const char *path)
{
	av_must(!mkdir(path, 0755) || errno == EEXIST, "make %s", path);
}

static void bind_mount(const char *source, const char *target)
{
	av_must(!mount(source, target, NULL, MS_BIND | MS_REC, NULL), "mount %s on %s", source,
		target);
}

static void cover_if_present(const char *source, const char *target)
{
	if (!access(target, F_OK))
		bind_mount(source, target);
}

/* In a user namespace, a new proc or sysfs must keep the flags of the one that is there. */
static bool mount_like(const char *model, const char *type, const char *target)
{
	unsigned long flags = MS_NOSUID | MS_NODEV | MS_NOEXEC;
	struct statvfs present = {.f_flag = ST_RELATIME};

	statvfs(model, &present);
	flags |= present.f_flag & (ST_RDONLY | ST_NOATIME | ST_NODIRATIME);
	if (!(present.f_flag & (ST_RELATIME | ST_NOATIME)))
		flags |= MS_STRICTATIME;
	return !mount(type, target, type, flags, NULL);
}

/* An entry that has gone meanwhile is left out. */
static void repeat_entry(const char *source, const char *target, unsigned char type)
{
	char link[PATH_MAX] = "";

	if (type == DT_LNK) {
		if (readlink(source, link, sizeof(link) - 1) > 0)
			av_must(!symlink(link, target) || errno == EEXIST, "make %s", target);
		return;
	}
	if (type == DT_DIR)
		make_directory(target);
	else
		mknod(target, S_IFREG | 0644, 0);
	av_must(!mount(source, target, NULL, MS_BIND | MS_REC, NULL) || errno == ENOENT,
		"mount %s on %s", source, target);
}

/* name is what the hosts call the directory, whose real entries are in source. */
static void repeat_entries(const char *name, const char *source, const char *target)
{
	DIR *directory = opendir(source);

	for (const struct dirent *entry; directory && (entry = readdir(directory));) {
		struct path named = join(name, entry->d_name), from = join(source, entry->d_name),
			    to = join(target, entry->d_name);

		if (entry->d_name[0] == '.' || av_is_device_path(named.text) ||
		    !strcmp(named.text, "/dev/shm") || !strcmp(named.text, "/dev/ptmx"))
			continue;
		if (av_is_shared_directory(named.text))
			repeat_entries(named.text, from.text, to.text);
		else
			repeat_entry(from.text, to.text, entry->d_type);
	}
	if (directory)
		closedir(directory);
}

/* The kernel looks for pts beside ptmx, on the same mount, so that one must be a link. */
static void replace_dev(void)
{
	av_must(!mount("tmpfs", NEW_DEV, "tmpfs", MS_NOSUID, "mode=755"), "mount a tmpfs");
	make_directory(NEW_DEV "/anyverbs");
	make_directory(NEW_DEV "/" REAL_DEV);
	make_directory(NEW_DEV "/shm");
	bind_mount("/dev", NEW_DEV "/" REAL_DEV);
	av_must(!symlink(REAL_DEV "/ptmx", NEW_DEV "/ptmx"), "make /dev/ptmx");
	/* By its new name, since our own library may be preloaded, and would add to /dev. */
	repeat_entries("/dev", NEW_DEV "/" REAL_DEV, NEW_DEV);
	av_must(!mount(NEW_DEV, "/dev", NULL, MS_MOVE, NULL), "mount /dev");
	make_directory("/dev/infiniband");
}

/* Some programs, such as scp, run /usr/bin/ssh whatever PATH says. */
static void install_programs(void)
{
	char self[PATH_MAX];

	make_directory(AV_CLUSTER_PROGRAMS);
	av_must(realpath("/proc/self/exe", self) &&
			!symlink(self, AV_CLUSTER_PROGRAMS "/anyverbs") &&
			!symlink(self, AV_CLUSTER_PROGRAMS "/ssh"),
		"install its ssh");
	cover_if_present(self, "/usr/bin/ssh");
}

void av_mount_cluster(const struct av_cluster_plan *plan)
{
	av_must_be_allowed(!mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL), "mount in one");
	av_must_be_allowed(mount_like("/proc", "proc", "/proc"), "mount /proc in one");
	replace_dev();
	make_directory(FRESH_SYSFS);
	make_directory(STORE);
	install_programs();
	av_must(av_write_text(AV_CLUSTER_PLACE, "0 %u %u\n", plan->hosts, plan->devices),
		"write %s", AV_CLUSTER_PLACE);
}

static FILE *create(const char *path)
{
	FILE *file = fopen(path, "we");

	av_must(file, "write %s", path);
	return file;
}

/* Ends a file with the lines of the machine's own, except those that begin with omitted. */
static void end_with(FILE *file, const char *original, const char *omitted)
{
	FILE *lines = original ? fopen(original, "re") : NULL;
	char *line = NULL;
	size_t size = 0;

	while (lines && getline(&line, &size, lines) > 0)
		if (!omitted || strncmp(line + strspn(line, BLANKS), omitted, strlen(omitted)) != 0)
			fputs(line, file);
	free(line);
	if (lines)
		fclose(lines);
	av_must(!fclose(file), "write its names");
}

static void write_addresses(FILE *file, const struct av_device *device)
{
	struct av_name_text host = av_host_name(device->host);

	fprintf(file, "%s %s%s%s-%s\n", av_gid_text(&device->ports->address).text,
		device->index ? "" : host.text, device->index ? "" : " ", host.text,
		device->ports->netdev);
}

/* A name service outside, behind a Unix socket, would not know the hosts, and would ask DNS. */
void av_mount_names(void)
{
	FILE *names = create(AV_CLUSTER_HOSTFILE), *hosts = create(AV_CLUSTER_DIRECTORY "/hosts"),
	     *services = create(AV_CLUSTER_DIRECTORY "/nsswitch.conf");

	for (unsigned host = 0; host < av_host_count(); host++) {
		fprintf(names, "%s\n", av_host_name(host).text);
		av_each_device_of(device, host) write_addresses(hosts, device);
	}
	fputs("hosts: files\n", services);
	end_with(names, NULL, NULL);
	end_with(hosts, "/etc/hosts", NULL);
	end_with(services, "/etc/nsswitch.conf", "hosts:");
	bind_mount(AV_CLUSTER_DIRECTORY "/hosts", "/etc/hosts");
	cover_if_present(AV_CLUSTER_DIRECTORY "/nsswitch.conf", "/etc/nsswitch.conf");
	cover_if_present(FRESH_SYSFS, "/var/run/nscd");
}

/* The fresh sysfs shows the host's own network interfaces. */
static void mount_devices(const char *root, unsigned host)
{
	static const char *const directories[] = {"class", "bus", "devices"};
	uint64_t hash;

	/* After a crash the tree is still there. */
	if (!mkdir(root, 0755)) {
		int store = open(STORE, O_PATH | O_CLOEXEC);

		errno = av_tree_create(root, host, store, &hash);
		av_must(!errno, "write the sysfs files of %s", av_host_name(host).text);
		close(store);
	}
	av_must_be_allowed(mount_like("/sys", "sysfs", FRESH_SYSFS), "mount /sys in one");
	for (size_t i = 0; i < AV_COUNT(directories); i++) {
		struct path name = join("/sys", directories[i]);

		bind_mount(join(root, name.text + 1).text, name.text);
		repeat_entries(name.text, join(FRESH_SYSFS, directories[i]).text, name.text);
	}
	bind_mount(join(root, "dev/infiniband").text, "/dev/infiniband");
}

static void cover_with_text(const char *root, const char *target, const char *text)
{
	struct path own = join(root, basename(target));

	av_must(av_write_text(own.text, "%s\n", text), "write %s", own.text);
	cover_if_present(own.text, target);
}

static void mount_identity(const char *root, unsigned host)
{
	FILE *source = fopen("/proc/sys/kernel/random/uuid", "re");
	char text[48];

	av_must(source && fgets(text, sizeof(text), source), "make a boot id");
	fclose(source);
	text[strcspn(text, "\n")] = '\0';
	cover_with_text(root, BOOT_ID, text);
	cover_with_text(root, "/etc/hostname", av_host_name(host).text);
	snprintf(text, sizeof(text), "%u %u %u", host, av_host_count(), av_cluster()->devices);
	cover_with_text(root, AV_CLUSTER_PLACE, text);
}

void av_mount_host(unsigned host)
{
	char root[64];

	snprintf(root, sizeof(root), AV_CLUSTER_HOST_TREE, host);
	mount_devices(root, host);
	mount_identity(root, host);
	av_must(!mount("tmpfs", "/dev/shm", "tmpfs", MS_NOSUID | MS_NODEV, "mode=1777"),
		"mount /dev/shm");
	/* Not every machine has this directory. */
	mount("mqueue", "/dev/mqueue", "mqueue", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL);
}
