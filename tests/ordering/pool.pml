/* The protocol of asm/arm64/executor.S and pool.S: a leader, a worker and a background worker.
 *
 * Spin interleaves these statements in every possible way, but keeps each thread's own in order.
 * test_instructions.py checks the instructions that make real CPUs do the same where it matters.
 * The variable FAULT takes one step out of the protocol, by its number below. With 0 it is whole.
 */
#define OFFER_WAKES_NOBODY    1
#define SLEEPER_IS_UNCOUNTED  2
#define NO_LAST_LOOK          3
#define WAKE_SKIPS_THE_MUTEX  4
#define SLEEPERS_READ_EARLY   5
#define STOP_WAKES_NOBODY     6
#define STOP_SKIPS_THE_MUTEX  7
#define STOPPING_IS_IGNORED   8
#define CLAIM_IS_NOT_ATOMIC   9
#define LEADER_DOES_NOT_WAIT 10
#define RESUME_STARTS_OVER   11
#define BACKGROUND_OVERRUNS  12

#define STEPS 3
#define MOST_ITEMS 2
#define items(s) (s == 1 -> 1 : MOST_ITEMS)
#define background_items(s) (fault == BACKGROUND_OVERRUNS -> items(s) + 1 : items(s) - 1)

byte fault;
byte step, item, origin, claimed, done, sleepers;
byte limit[2];                          /* and background_limit */
bool stopping, mutex, waiting[2];

/* Only the assertions use these. */
byte started[STEPS * MOST_ITEMS], finished[STEPS], alive = 2;
bool announced;                         /* the leader has done all that it will do to wake workers */

#define misses_work(w) (announced && waiting[w] && claimed < limit[w])
#define no_lost_wake_up (!misses_work(0) && !misses_work(1))
#define runs_once (ticket < items(step) && started[step * MOST_ITEMS + ticket] == 0)
#define last_step_has_ended (step == 0 || finished[step - 1] == items(step - 1))

inline lock(unless_fault) {
    if
    :: fault == unless_fault
    :: atomic { fault != unless_fault && !mutex -> mutex = true }
    fi
}

inline unlock(unless_fault) {
    d_step { if :: fault != unless_fault -> mutex = false :: else fi }
}

inline broadcast(unless_fault) {
    d_step { if :: fault != unless_fault -> waiting[0] = false; waiting[1] = false :: else fi }
}

#define NEVER 255

inline run_item(background) {
    seen = limit[background];
    atomic {                            /* a store-exclusive that fails changes nothing */
        ticket = claimed;
        ran = ticket < seen;
        seen = 0;
        if :: ran && fault != CLAIM_IS_NOT_ATOMIC -> claimed++ :: !ran -> ticket = 0 :: else fi
    }
    if
    :: ran ->
        d_step {
            if :: fault == CLAIM_IS_NOT_ATOMIC -> claimed = ticket + 1 :: else fi;
            ticket = ticket - origin;
            assert(step < STEPS && runs_once);
            assert(last_step_has_ended);
            started[step * MOST_ITEMS + ticket]++;
            ticket = step
        }
        d_step { assert(ticket == step); finished[step]++; done++; ticket = 0 }
    :: else
    fi
}

proctype worker(bit background) {
    byte seen, ticket;
    bool ran;
work:
    run_item(background);
    if                                  /* spinning ends either way */
    :: ran = false; goto work
    :: !ran
    fi;
    lock(NEVER);
    d_step { if :: fault != SLEEPER_IS_UNCOUNTED -> sleepers++ :: else fi }
    if
    :: stopping && fault != STOPPING_IS_IGNORED -> d_step { mutex = false; alive-- }
    :: else ->
        seen = limit[background];
        if
        :: atomic { claimed < seen && fault != NO_LAST_LOOK -> seen = 0 }
        :: atomic { claimed >= seen || fault == NO_LAST_LOOK -> seen = 0 }
            if
            :: d_step { waiting[background] = true; mutex = false; assert(no_lost_wake_up) }
               !waiting[background]
            :: mutex = false            /* pthread_cond_wait may return for no reason */
            fi;
            lock(NEVER)
        fi;
        d_step { if :: fault != SLEEPER_IS_UNCOUNTED -> sleepers-- :: else fi; mutex = false }
        goto work
    fi
}

init {                                  /* the leader */
    byte seen, ticket, taken;
    bool ran, wake;
    atomic {
        c_code { now.fault = atoi(getenv("FAULT")); };
        run worker(0);
        run worker(1)
    }
    do
    :: step < STEPS ->
        d_step { origin = limit[0] - item; wake = fault == SLEEPERS_READ_EARLY && sleepers > 0 }
        limit[1] = origin + background_items(step);
        limit[0] = origin + items(step);
        if
        :: items(step) > 1 ->
            wake = (fault == SLEEPERS_READ_EARLY -> wake : sleepers > 0);
            if
            :: wake -> lock(WAKE_SKIPS_THE_MUTEX); broadcast(OFFER_WAKES_NOBODY); unlock(WAKE_SKIPS_THE_MUTEX)
            :: else
            fi;
            d_step { wake = false; announced = true; assert(no_lost_wake_up) }
        :: else
        fi;
        do
        :: run_item(0);
            if
            :: ran
            :: ran = false; break       /* nothing is left, or the time is up: pause, and then resume */
            fi
        od;
        atomic { taken = claimed; claimed = limit[0]; announced = false }
        done == taken || fault == LEADER_DOES_NOT_WAIT;
        done = limit[0];
        d_step {
            if
            :: taken == limit[0] -> assert(finished[step] == items(step)); step++; item = 0
            :: else -> item = (fault == RESUME_STARTS_OVER -> 0 : taken - origin)
            fi;
            taken = 0
        }
    :: else -> break
    od;

    lock(STOP_SKIPS_THE_MUTEX);
    stopping = true;
    broadcast(STOP_WAKES_NOBODY);
    unlock(STOP_SKIPS_THE_MUTEX);
    alive == 0                          /* pthread_join; to wait here for ever is an "invalid end state" */
}
