#include "tests/core/heap.h"

#include <errno.h>
#include <malloc.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#ifndef __has_feature
#define __has_feature(name) 0 /* NOLINT(bugprone-reserved-identifier) */
#endif

#if defined __SANITIZE_ADDRESS__ || defined __SANITIZE_THREAD__ ||                                 \
    __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)

void heap_start_afresh(void)
{
}

#else

#define HUGE_PAGE ((size_t)2 << 20)
#define ARENA (128 * HUGE_PAGE)
#define IN_USE UINT32_C(0x5ca1ab1e)
#define FINE_CLASSES 32

/* It lies just before the bytes that are handed out. */
struct block {
    uint32_t state, class;
    struct block *next; /* while it is free */
};

static struct block *free_blocks[FINE_CLASSES + 4 * 64];
static char *unused, *end;

void heap_start_afresh(void)
{
    memset(free_blocks, 0, sizeof free_blocks);
    unused = end = NULL;
}

/* Sizes go up by 16 bytes at first, and then by quarters of a power of two. */
static size_t size_of(unsigned class)
{
    unsigned coarse = class - FINE_CLASSES;
    return class < FINE_CLASSES ? (size_t)16 * (class + 1)
                                : (size_t)(5 + coarse % 4) << (7 + coarse / 4);
}

static unsigned class_of(size_t size)
{
    size_t last = size - (size > 0);
    if (last < (size_t)16 * FINE_CLASSES)
        return last / 16;
    unsigned power = 63 - __builtin_clzll(last);
    return FINE_CLASSES + (power - 9) * 4 + (last >> (power - 2) & 3);
}

/* The bytes are zeros. */
static void *take_unused(unsigned class, size_t alignment)
{
    size_t size = sizeof(struct block) + size_of(class);
    if ((size_t)(end - unused) < size + alignment) {
        size_t length = size + alignment + ARENA;
        char *arena = mmap(NULL, length, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (arena == MAP_FAILED)
            return NULL;
        madvise(arena, length, MADV_HUGEPAGE);
        unused = arena + (-(uintptr_t)arena & (HUGE_PAGE - 1));
        end = arena + length;
    }
    unused += -(uintptr_t)(unused + sizeof(struct block)) & (alignment - 1);
    struct block *block = (struct block *)unused;
    unused += size;
    *block = (struct block){IN_USE, class, NULL};
    return block + 1;
}

static void *take(unsigned class)
{
    struct block *block = free_blocks[class];
    if (!block)
        return take_unused(class, 1);
    free_blocks[class] = block->next;
    block->state = IN_USE;
    return block + 1;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
void *malloc(size_t size)
{
    return size > PTRDIFF_MAX ? NULL : take(class_of(size));
}

void *calloc(size_t count, size_t each)
{
    size_t size;
    if (__builtin_mul_overflow(count, each, &size) || size > PTRDIFF_MAX)
        return NULL;
    unsigned class = class_of(size);
    return free_blocks[class] ? memset(take(class), 0, size) : take_unused(class, 1);
}

size_t malloc_usable_size(void *bytes)
{
    return bytes ? size_of(((struct block *)bytes - 1)->class) : 0;
}

/* The first bytes are spoiled, so that a use after this shows. */
void free(void *bytes)
{
    if (!bytes)
        return;
    struct block *block = (struct block *)bytes - 1;
    if (block->state != IN_USE)
        abort();
    memset(bytes, 0xdd, 16);
    block->state = 0;
    block->next = free_blocks[block->class];
    free_blocks[block->class] = block;
}

void *realloc(void *bytes, size_t size)
{
    size_t room = malloc_usable_size(bytes);
    if (bytes && size <= room)
        return bytes;
    void *larger = malloc(size);
    if (larger && bytes) {
        memcpy(larger, bytes, room);
        free(bytes);
    }
    return larger;
}

void *aligned_alloc(size_t alignment, size_t size)
{
    return size > PTRDIFF_MAX ? NULL : take_unused(class_of(size), alignment);
}

void *memalign(size_t alignment, size_t size)
{
    return aligned_alloc(alignment, size);
}

int posix_memalign(void **bytes, size_t alignment, size_t size)
{
    return (*bytes = aligned_alloc(alignment, size)) ? 0 : ENOMEM;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

#endif
