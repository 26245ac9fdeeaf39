#include "fs/internal.h"
#include "spelling/spelling.h"

char *alias_for(struct fs *fs, struct fs_name name)
{
    return spelling_alias(fs->journal, fs->store, name.parent, name.name);
}
