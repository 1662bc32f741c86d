/* The file has a title and then the three texts, each ended by a zero byte. It lies beside the
 * snapshot, in the one folder that Redis is sure to be allowed to write. The snapshot itself would
 * be the wrong place: with a module's data in it, it loads only where the module does. */
#include "saved.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "files.h"
#include "memory.h"
#include "policy.h"

#define TITLE "# harvest module policies, format 1\n"
#define DRAFT_SUFFIX ".draft"

enum { TEXTS = 4, MOST_BYTES = TEXTS * MAX_POLICY_BYTES };

static char path[PATH_MAX];

void saved_init(uint32_t identity) {
    char name[sizeof "harvest-12345678.policies"];
    snprintf(name, sizeof name, "harvest-%08x.policies", identity);
    if (!absolute_path(name, path)) strcpy(path, name);
}

const char *saved_path(void) {
    return path;
}

/* Finds the title and the texts. Returns false unless the file holds just these. */
static bool split(const FileText *file, const char *texts[TEXTS]) {
    size_t offset = 0;
    for (int i = 0; i < TEXTS; i++) {
        if (offset >= file->length) return false;
        texts[i] = file->text + offset;
        offset += strlen(texts[i]) + 1;
    }
    return offset == file->length && strcmp(texts[0], TITLE) == 0;
}

bool saved_read(Policies *policies) {
    FileText file = {0};
    if (read_file(path, MOST_BYTES, &file)) return false;
    const char *texts[TEXTS];
    bool whole = split(&file, texts);
    if (whole) {
        policies->exported = copy_text(texts[1]);
        policies->current = copy_text(texts[2]);
        policies->previous = copy_text(texts[3]);
    }
    free(file.text);
    return whole;
}

static bool write_draft(const char *draft, const Policies *policies) {
    unlink(draft);
    FILE *file = fopen(draft, "wxe");
    if (!file) return false;
    const char *texts[TEXTS] = {TITLE, policies->exported, policies->current, policies->previous};
    for (int i = 0; i < TEXTS; i++) fwrite(texts[i], 1, strlen(texts[i]) + 1, file);
    bool written = !ferror(file);
    bool closed = fclose(file) == 0;
    return written && closed;
}

const char *saved_write(const Policies *policies) {
    char draft[PATH_MAX + sizeof DRAFT_SUFFIX];
    snprintf(draft, sizeof draft, "%s" DRAFT_SUFFIX, path);
    if (write_draft(draft, policies) && rename(draft, path) == 0) return NULL;

    const char *cause = strerror(errno);
    unlink(draft);
    /* The old file would bring back, at the next start, a policy that has been replaced. */
    unlink(path);
    return cause;
}

void policies_free(Policies *policies) {
    free(policies->exported);
    free(policies->current);
    free(policies->previous);
    *policies = (Policies){0};
}
