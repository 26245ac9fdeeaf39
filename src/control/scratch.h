/* A scratch entry shows whether two paths lead to one directory: it is made through one and looked
 * for through the other. It is a directory that holds one empty file, because a share may write
 * files back late, and an object store has no directories. */
#pragma once

#define SCRATCH_PREFIX ".stagefs-scratch-"
#define SCRATCH_FILE "empty"
