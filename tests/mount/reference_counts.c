/* Shows GLib's reference counts to ThreadSanitizer; tools/sanitize links it in.
 *
 * GLib is not instrumented. So if two threads share an object and the last one frees it, that looks
 * like a race with the other one's reads. A suppression would also hide a real use after free. */
#include <dlfcn.h>
#include <sanitizer/tsan_interface.h>

/* Only threads that drop the same object are ordered, as the count itself orders them. */
static void note_drop(void *object)
{
    if (!object)
        return;
    __tsan_release(object);
    __tsan_acquire(object);
}

#define INTERPOSE(name, parameters, arguments)                                                     \
    void name parameters;                                                                          \
    static __typeof__(name) *real_##name;                                                          \
    __attribute__((constructor)) static void find_##name(void)                                     \
    {                                                                                              \
        real_##name = dlsym(RTLD_NEXT, #name);                                                     \
    }                                                                                              \
    void name parameters                                                                           \
    {                                                                                              \
        note_drop(object);                                                                         \
        real_##name arguments;                                                                     \
    }

INTERPOSE(g_array_unref, (void *object), (object))
INTERPOSE(g_bytes_unref, (void *object), (object))
INTERPOSE(g_hash_table_unref, (void *object), (object))
INTERPOSE(g_ptr_array_unref, (void *object), (object))
INTERPOSE(g_atomic_rc_box_release_full, (void *object, void (*clear)(void *)), (object, clear))
