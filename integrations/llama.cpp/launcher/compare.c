/* llama-bench prints a table with a row for each test, whose last cell has its tokens a second. */
#include "integrations/llama.cpp/launcher/launcher.h"

#include <stdlib.h>
#include <string.h>

enum { ROUNDS = 3, MOST_ROWS = 256, OUTPUT_BYTES = 1 << 17 };

typedef struct table {
    char text[OUTPUT_BYTES];
    int rows; /* with the heading and the rule under it */
    const char *labels[MOST_ROWS];
    double speeds[MOST_ROWS];
} table;

static bool measure(job bench, table *t) {
    if (!capture(bench, (char *[]){"-o", "md"}, t->text, sizeof t->text)) return false;
    for (char *line = strtok(t->text, "\r\n"); line && t->rows < MOST_ROWS;
         line = strtok(NULL, "\r\n")) {
        if (*line != '|') continue;
        *strrchr(line, '|') = '\0';
        char *cell = strrchr(line, '|');
        if (!cell) continue;
        *cell = '\0';
        t->labels[t->rows] = line;
        t->speeds[t->rows++] = strtod(cell + 1, NULL);
    }
    return t->rows > 2;
}

static int by_size(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double values[ROUNDS]) {
    qsort(values, ROUNDS, sizeof *values, by_size);
    return values[ROUNDS / 2];
}

/* A machine's speed drifts, so the gain is the median of those within a round. */
static void print_row(table runs[ROUNDS][2], int row) {
    double stock[ROUNDS], ours[ROUNDS], gains[ROUNDS];
    for (int i = 0; i < ROUNDS; i++) {
        stock[i] = runs[i][0].speeds[row];
        ours[i] = runs[i][1].speeds[row];
        gains[i] = ours[i] / stock[i];
    }
    printf("%s| %9.2f | %11.2f | %5.2fx |\n", runs[0][0].labels[row], median(stock), median(ours),
           median(gains));
}

int compare(job bench) {
    static table runs[ROUNDS][2];
    for (int turn = 0; turn < 2 * ROUNDS; turn++) {
        const int round = turn / 2, ours = (turn + round) % 2;
        fprintf(stderr, LAUNCHER ": round %d of %d, %s nibfold\n", round + 1, ROUNDS,
                ours ? "with" : "without");
        table *t = &runs[round][ours];
        if (measure((job){bench.words, ours ? bench.library : NULL}, t) &&
            t->rows == runs[0][0].rows)
            continue;
        complain("", *bench.words, " failed, or did not print llama-bench's table");
        return OWN_FAILURE;
    }
    printf("%s| stock t/s | nibfold t/s |   gain |\n", runs[0][0].labels[0]);
    printf("%s| --------: | ----------: | -----: |\n", runs[0][0].labels[1]);
    for (int row = 2; row < runs[0][0].rows; row++) print_row(runs, row);
    return fflush(stdout) ? OWN_FAILURE : 0;
}
