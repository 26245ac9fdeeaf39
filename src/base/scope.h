/* Descriptors and locks that are released at the end of their scope, and a loop over arrays. */
#pragma once

#include <glib.h>
#include <pthread.h>
#include <unistd.h>

#include "base/blocking.h"

/* A struct on the heap with these initialisers. */
#define NEW(type, ...) ((type *)g_memdup2(&(type){__VA_ARGS__}, sizeof(type)))

/* A number as the key or the value of a GHashTable. */
#define KEY(number) GSIZE_TO_POINTER(number)

static inline void scope_close(const int *fd)
{
    if (*fd >= 0)
        close(*fd);
}
#define AUTO_CLOSE __attribute__((cleanup(scope_close)))

static inline pthread_mutex_t *scope_lock(pthread_mutex_t *mutex)
{
    blocking_lock(mutex);
    return mutex;
}

static inline void scope_unlock(pthread_mutex_t **mutex)
{
    pthread_mutex_unlock(*mutex);
}

/* Locks are pthread's and not GLib's, because ThreadSanitizer cannot see GLib's. */
#define LOCKED(mutex)                                                                              \
    __attribute__((cleanup(scope_unlock), unused)) pthread_mutex_t *G_PASTE(locked_, __LINE__) =   \
        scope_lock(mutex)

/* Runs the body with `type *name` set to each element of a GPtrArray, none of which is NULL. */
#define FOR_EACH(type, name, array)                                                                \
    for (type *name = NULL, *name##_index = NULL;                                                  \
         GPOINTER_TO_SIZE(name##_index) < (array)->len &&                                          \
         (name = (array)->pdata[GPOINTER_TO_SIZE(name##_index)]);                                  \
         name##_index = GSIZE_TO_POINTER(GPOINTER_TO_SIZE(name##_index) + 1))
