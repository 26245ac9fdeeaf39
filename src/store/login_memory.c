#include "store/login_memory.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/digest.h"
#include "base/scope.h"

/* Lines are only appended, so writers need no lock, and only the last ones matter. */
#define TAIL 4096

struct login_memory {
    char *path; /* until the first use: to open a store leaves no trace */
    int fd;
    struct stat seen;
    int64_t span;
    GArray *notes;
};

struct login_mark login_mark_of(const char *facts)
{
    struct login_mark mark;
    g_strlcpy(mark.text, sha256_of(facts, strlen(facts)).hex, sizeof mark.text);
    return mark;
}

struct login_memory *login_memory_new(const char *account, int64_t span)
{
    char *path = account ? g_build_filename(g_get_user_state_dir(), "stagefs", "logins",
                                            sha256_of(account, strlen(account)).hex, NULL)
                         : NULL;
    return NEW(struct login_memory, path, -1, .span = span,
               .notes = g_array_new(FALSE, FALSE, sizeof(struct login_note)));
}

void login_memory_free(struct login_memory *memory)
{
    scope_close(&memory->fd);
    g_array_unref(memory->notes);
    g_free(memory->path);
    g_free(memory);
}

static bool has_file(struct login_memory *memory)
{
    g_autofree char *path = g_steal_pointer(&memory->path);
    g_autofree char *directory = path ? g_path_get_dirname(path) : NULL;
    if (path && g_mkdir_with_parents(directory, 0700) == 0)
        memory->fd = open(path, O_RDWR | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0600);
    return memory->fd >= 0;
}

static void parse_line(const char *line, GArray *notes)
{
    g_auto(GStrv) words = g_strsplit(line, " ", 3);
    struct login_note note = {0};
    if (g_strv_length(words) != 3 ||
        !g_ascii_string_to_signed(words[0], 10, 1, INT64_MAX / 2, &note.time, NULL))
        return;
    note.is_accepted = g_str_equal(words[1], "accepted");
    g_strlcpy(note.mark.text, words[2], sizeof note.mark.text);
    g_array_append_val(notes, note);
}

static void read_news(struct login_memory *memory)
{
    struct stat now;
    if (!has_file(memory) || fstat(memory->fd, &now) ||
        (now.st_size == memory->seen.st_size &&
         clock_from_timespec(now.st_mtim) == clock_from_timespec(memory->seen.st_mtim)))
        return;
    char text[TAIL + 1] = "";
    ssize_t size = pread(memory->fd, text, TAIL, MAX(now.st_size - TAIL, 0));
    if (size < 0)
        return;
    memory->seen = now;
    g_array_set_size(memory->notes, 0);
    for (char *line = text; line < text + size; line += strlen(line) + 1) {
        line[strcspn(line, "\n")] = '\0'; /* a crash may have left zeros, which end a line too */
        parse_line(line, memory->notes);
    }
}

/* A clock that is set back must not make a note count for longer. */
const GArray *login_memory_recall(struct login_memory *memory)
{
    read_news(memory);
    for (unsigned i = memory->notes->len; i--;) {
        int64_t *time = &g_array_index(memory->notes, struct login_note, i).time;
        if (ABS(clock_wall() - *time) >= memory->span)
            g_array_remove_index(memory->notes, i);
        else
            *time = MIN(*time, clock_wall());
    }
    return memory->notes;
}

void login_memory_add(struct login_memory *memory, struct login_note note)
{
    bool is_stale = login_memory_recall(memory)->len == 0;
    g_array_append_val(memory->notes, note);
    g_autofree char *line = /* the one before may be torn */
        g_strdup_printf("\n%" PRId64 " %s %s\n", note.time,
                        note.is_accepted ? "accepted" : "refused", note.mark.text);
    if (has_file(memory) && ((is_stale && memory->seen.st_size && ftruncate(memory->fd, 0)) ||
                             write(memory->fd, line, strlen(line)) != (ssize_t)strlen(line)))
        close(g_steal_fd(&memory->fd));
}

bool login_memory_take_turn(struct login_memory *memory)
{
    return !has_file(memory) || flock(memory->fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

void login_memory_end_turn(struct login_memory *memory)
{
    if (memory->fd >= 0)
        flock(memory->fd, LOCK_UN);
}
