#include "tests/core/scheduler.h"

#include <errno.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "base/clock.h"
#include "base/scope.h"
#include "tests/core/run.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#else
#define __sanitizer_start_switch_fiber(...)  /* NOLINT(bugprone-reserved-identifier) */
#define __sanitizer_finish_switch_fiber(...) /* NOLINT(bugprone-reserved-identifier) */
#endif

#define STACK_SIZE ((size_t)512 * 1024)
#define GUARD_SIZE 4096
#define TRACE_PRIME UINT64_C(0x100000001b3)
#define LONGEST_CALL (1200 * SECOND)

struct thread {
    ucontext_t context;
    const void *stack;
    size_t stack_size;
    void *locals; /* its _Thread_local variables, while another thread runs */
    unsigned number;
    struct process *process;
    void *(*run)(void *);
    void *argument, *result;
    bool has_ended;
    const void *awaits; /* a lock, a condition, a thread or a process; or NULL */
    int64_t deadline;   /* from which on it can run */
    void *site;         /* of the product's last call that could block */
};

static struct process test_process;
static struct thread *current, *previous;
static GPtrArray *threads, *spare_stacks;
static GRand *dice;
static unsigned thread_count, calm; /* one switch point in `calm` is taken */
static int64_t now = 1000 * SECOND;
static uint64_t trace;
static struct {
    char *live, *initial, *base;
    size_t size;
} locals;

uint32_t scheduler_random(uint32_t limit)
{
    return (uint32_t)(((uint64_t)g_rand_int(dice) * limit) >> 32);
}

void scheduler_trace(const void *data, size_t size)
{
    for (size_t i = 0; i < size; i++)
        trace = (trace ^ ((const unsigned char *)data)[i]) * TRACE_PRIME;
}

uint64_t scheduler_trace_hash(void)
{
    return trace;
}

/* The program itself comes first. The libraries' own variables need no copy for each thread, since
 * none of them is in the middle of its work at a switch. */
static int find_locals(struct dl_phdr_info *program, G_GNUC_UNUSED size_t size,
                       G_GNUC_UNUSED void *context)
{
    locals.base = GSIZE_TO_POINTER(program->dlpi_addr);
    for (const ElfW(Phdr) *part = program->dlpi_phdr;
         part < program->dlpi_phdr + program->dlpi_phnum; part++) {
        if (part->p_type != PT_TLS)
            continue;
        locals.live = program->dlpi_tls_data;
        locals.size = part->p_memsz;
        locals.initial = g_malloc0(locals.size);
        memcpy(locals.initial, GSIZE_TO_POINTER(program->dlpi_addr + part->p_vaddr),
               part->p_filesz);
    }
    return 1;
}

static struct thread *add_thread(struct process *process)
{
    struct thread *thread = g_new0(struct thread, 1);
    thread->number = thread_count++;
    thread->process = process;
    thread->locals = g_memdup2(locals.initial, locals.size);
    g_ptr_array_add(threads, thread);
    return thread;
}

void scheduler_start(uint32_t seed)
{
    static const unsigned calms[] = {2, 8, 50, 1000};
    dice = g_rand_new_with_seed(seed);
    g_random_set_seed(seed);
    calm = calms[scheduler_random(G_N_ELEMENTS(calms))];
    now += scheduler_random(2000) * MILLISECOND;
    threads = g_ptr_array_new();
    spare_stacks = g_ptr_array_new();
    dl_iterate_phdr(find_locals, NULL);
    current = add_thread(&test_process);
}

void scheduler_fail(const char *what)
{
    FOR_EACH(struct thread, thread, threads)
        if (thread->site)
            run_note("thread %u waits at %#tx (for addr2line)%s", thread->number,
                     (char *)thread->site - locals.base,
                     thread->deadline == NEVER ? " for ever" : "");
    run_fail("%s", what);
}

static struct thread *choose(void)
{
    int64_t first = NEVER;
    FOR_EACH(struct thread, thread, threads)
        first = MIN(first, thread->deadline);
    if (first == NEVER)
        scheduler_fail("all threads are blocked");
    now = MAX(now, first);
    struct thread *chosen = NULL;
    unsigned ready = 0;
    FOR_EACH(struct thread, thread, threads)
        if (thread->deadline <= now && scheduler_random(++ready) == 0)
            chosen = thread;
    return chosen;
}

static void arrive(void)
{
    __sanitizer_finish_switch_fiber(NULL, &previous->stack, &previous->stack_size);
    if (previous->has_ended)
        g_ptr_array_add(spare_stacks, (void *)previous->stack);
}

static void give_way(void)
{
    struct thread *next = choose();
    trace = (trace ^ next->number ^ (uint64_t)now << 16) * TRACE_PRIME;
    if (next == current)
        return;
    int errnum = errno;
    previous = current;
    current = next;
    memcpy(previous->locals, locals.live, locals.size);
    memcpy(locals.live, next->locals, locals.size);
    __sanitizer_start_switch_fiber(NULL, next->stack, next->stack_size);
    swapcontext(&previous->context, &next->context);
    arrive();
    errno = errnum;
}

void scheduler_wake(const void *object, bool all)
{
    struct thread *chosen = NULL;
    unsigned waiting = 0;
    FOR_EACH(struct thread, thread, threads) {
        if (thread->awaits != object)
            continue;
        if (all)
            thread->awaits = NULL, thread->deadline = 0;
        else if (scheduler_random(++waiting) == 0)
            chosen = thread;
    }
    if (chosen)
        chosen->awaits = NULL, chosen->deadline = 0;
}

void scheduler_stop(struct process *process)
{
    process->stopped = process->stopped ?: g_ptr_array_new();
    process->points_left = 0;
    for (unsigned i = threads->len; i-- > 0;)
        if (((struct thread *)threads->pdata[i])->process == process)
            g_ptr_array_add(process->stopped, g_ptr_array_steal_index(threads, i));
    scheduler_wake(process, true);
    if (current->process == process)
        give_way();
}

void scheduler_continue(struct process *process)
{
    g_ptr_array_extend_and_steal(threads, g_steal_pointer(&process->stopped));
}

bool scheduler_may_stop(void)
{
    return current->process->points_left > 0;
}

static void count_point(void)
{
    if (current->process->points_left > 0 && --current->process->points_left == 0)
        scheduler_stop(current->process);
}

bool scheduler_await(const void *object, int64_t deadline)
{
    current->awaits = object;
    current->deadline = deadline;
    count_point();
    if (current->awaits || !object)
        give_way();
    current->deadline = 0;
    return !g_steal_pointer(&current->awaits);
}

/* Now and then the thread also loses time, so that others' timers run out in the midst of its work.
 */
void scheduler_point(void)
{
    if (scheduler_random(calm))
        count_point();
    else
        scheduler_await(NULL, scheduler_random(16) ? 0 : now + scheduler_random(5 * MILLISECOND));
}

static void run_thread(void)
{
    arrive();
    current->result = current->run(current->argument);
    current->has_ended = true;
    g_ptr_array_remove(threads, current);
    scheduler_wake(current, true);
    scheduler_wake(current->process, true);
    give_way();
}

static void *new_stack(void)
{
    if (spare_stacks->len > 0)
        return g_ptr_array_steal_index(spare_stacks, spare_stacks->len - 1);
    char *guard = mmap(NULL, GUARD_SIZE + STACK_SIZE, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (guard == MAP_FAILED || mprotect(guard, GUARD_SIZE, PROT_NONE))
        run_fail("no memory for a stack");
    return guard + GUARD_SIZE;
}

static void prepare_context(struct thread *thread)
{
    thread->stack = new_stack();
    thread->stack_size = STACK_SIZE;
    getcontext(&thread->context);
    thread->context.uc_stack = (stack_t){.ss_sp = (void *)thread->stack, .ss_size = STACK_SIZE};
    makecontext(&thread->context, run_thread, 0);
    /* Or AddressSanitizer would forget the whole stack's red zones at each switch. */
    thread->context.uc_stack = (stack_t){0};
}

static struct thread *start_thread(struct process *process, void *(*run)(void *), void *argument)
{
    struct thread *thread = add_thread(process);
    thread->run = run;
    thread->argument = argument;
    prepare_context(thread);
    return thread;
}

struct thread *scheduler_spawn(void *(*run)(void *), void *argument)
{
    return start_thread(current->process, run, argument);
}

void *scheduler_join(const struct thread *thread)
{
    while (!thread->has_ended)
        scheduler_await(thread, NEVER);
    return thread->result;
}

struct thread *scheduler_self(void)
{
    return current;
}

bool scheduler_is_stopped(const struct thread *thread)
{
    return thread->process->stopped;
}

void scheduler_note_site(void *site)
{
    current->site = site;
}

/* No two readings are the same, and a loop that only reads the clock comes to its end. */
int64_t scheduler_now(void)
{
    return now += 1001;
}

struct call {
    void (*run)(void *);
    void *argument;
};

static void *run_call(void *argument)
{
    const struct call *call = argument;
    call->run(call->argument);
    return NULL;
}

bool scheduler_call(struct process *process, void (*run)(void *), void *argument)
{
    if (process->stopped)
        return false;
    const struct thread *thread = start_thread(
        process, run_call, g_memdup2(&(struct call){run, argument}, sizeof(struct call)));
    for (int64_t deadline = now + LONGEST_CALL; !thread->has_ended && !process->stopped;)
        if (!scheduler_await(process, deadline))
            scheduler_fail("the call hangs");
    return thread->has_ended;
}
