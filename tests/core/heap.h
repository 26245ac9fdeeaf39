/* Replaces malloc for the whole program, except under a sanitizer. A run is short and has one real
 * thread, so page faults and the C library's bookkeeping would take a fifth of its time. */
#pragma once

/* For a new run: it takes no more memory from pages that it shares with its parent. */
void heap_start_afresh(void);
