/* Reads small files, and makes paths absolute. */
#include "files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *read_opened(int descriptor, size_t most_bytes, FileText *file) {
    struct stat facts;
    if (fstat(descriptor, &facts) != 0) return strerror(errno);
    if (!S_ISREG(facts.st_mode)) return "not a regular file";
    if (facts.st_size == 0) return "the file is empty";
    if ((size_t)facts.st_size > most_bytes) return "the file is too large";

    char *text = malloc(facts.st_size + 1);
    if (!text) return strerror(errno);
    if (read(descriptor, text, facts.st_size) != facts.st_size) {
        free(text);
        return "the file could not be read to its end";
    }
    text[facts.st_size] = '\0';
    *file = (FileText){.text = text, .length = facts.st_size};
    return NULL;
}

const char *read_file(const char *path, size_t most_bytes, FileText *file) {
    /* Without O_NONBLOCK, a pipe in the file's place would keep the server from starting. */
    int descriptor = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0) return strerror(errno);
    const char *error = read_opened(descriptor, most_bytes, file);
    close(descriptor);
    return error;
}

bool absolute_path(const char *name, char path[PATH_MAX]) {
    if (name[0] == '/') return snprintf(path, PATH_MAX, "%s", name) < PATH_MAX;
    char folder[PATH_MAX];
    if (!getcwd(folder, sizeof folder)) return false;
    return snprintf(path, PATH_MAX, "%s/%s", folder, name) < PATH_MAX;
}
