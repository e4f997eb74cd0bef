/* How large a team a thread should ask OpenMP for. Times are in nanoseconds.
 *
 * A team's barriers spin for a member that is off its core, so on busy cores a team can be hundreds
 * of times slower than one thread. Each job therefore tells what its team gained or lost, and a
 * team that has lost more than it gained is halved, for several times as long as it lost. */
#ifndef NBF_TEAM_H
#define NBF_TEAM_H

#include <stdint.h>

enum {
    NBF_TEAM_MOST_CREDIT = 10000000, /* so that one hitch on an idle machine is forgiven */
    NBF_TEAM_MOST_DEBT = 2000000,    /* waking a team that sleeps can take most of this */
    NBF_TEAM_THREAD_START = 200000,  /* is no loss, or a halved team could never grow back */
    NBF_TEAM_PAUSE = 16,             /* times the debt */
    NBF_TEAM_HOLD = 1000000000       /* how long a team keeps a size that no job needs */
};

/* Starts as zeros. */
typedef struct nbf_team {
    int size; /* that was last needed */
    int64_t needed_at;
    int running; /* the threads of the last team, which OpenMP keeps */
    int limit;
    int64_t limited_until;
    int64_t credit;
} nbf_team;

/* For a job that has work for `wanted` threads, and allows `most`. The result may be more than
 * `wanted`, because libgomp ends the threads that a team leaves out and wakes all the others. */
int nbf_team_size(nbf_team *team, int wanted, int most, int64_t now);

/* A team of `size` has taken `gain` less than one thread would have. */
void nbf_team_report(nbf_team *team, int size, int64_t gain, int64_t now);

#endif
