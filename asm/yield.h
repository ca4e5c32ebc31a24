// How a thread that waits offers its core to others, on macOS. Elsewhere it calls sched_yield.
//
// Darwin's sched_yield drops the caller to the lowest priority for up to 10 ms, which is longer than a token
// takes. thread_switch with no option offers the core and keeps the priority. That does not help a thread of
// lower priority, which a leader may be waiting for, so once a wait is long, each offer sleeps for a millisecond.
// An idle worker goes to sleep on the pool's condition well before then.
#pragma once

#define SWITCH_OPTION_NONE 0                    // from <mach/thread_switch.h>
#define SWITCH_OPTION_WAIT 2
#define LONG_WAIT_TURNS    0x40000              // some milliseconds, which is longer than an item should take
