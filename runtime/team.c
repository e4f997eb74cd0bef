#include "runtime/team.h"

#include "base/sizes.h"

int nbf_team_size(nbf_team *team, int wanted, int most, int64_t now) {
    if (wanted >= team->size || now - team->needed_at > NBF_TEAM_HOLD) {
        team->size = wanted;
        team->needed_at = now;
    }
    if (now < team->limited_until) most = (int)nbf_min(most, team->limit);
    return (int)nbf_min(team->size, most);
}

void nbf_team_report(nbf_team *team, int size, int64_t gain, int64_t now) {
    gain += NBF_TEAM_THREAD_START * nbf_max(0, size - team->running);
    team->running = size;
    /* What a halved team gains says nothing for the whole one. */
    const int64_t most = now < team->limited_until ? 0 : NBF_TEAM_MOST_CREDIT;
    team->credit = nbf_min(team->credit + gain, most);
    if (team->credit >= -NBF_TEAM_MOST_DEBT) return;
    team->limit = size / 2;
    team->limited_until = nbf_max(now, team->limited_until) - NBF_TEAM_PAUSE * team->credit;
    team->credit = 0;
}
