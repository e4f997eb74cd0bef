/* What the passes did, or declined to do. */
#include "fold/passes/pass.h"

nbf_status nbf_record_finding(pass *p, const node *n, bool rewrote, const char *format, ...) {
    char reason[600], line[1000], printable[1000];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    snprintf(line, sizeof line, "%.300s: %s", n->name, reason);
    nbf_escape(printable, sizeof printable, line);
    nbf_list *findings = &p->graph->findings;
    NBF_TRY(nbf_list_reserve(findings, 1, sizeof(nbf_finding), p->error));
    const char *text = strdup(printable);
    if (!text) return nbf_no_memory(strlen(printable), p->error);
    ((nbf_finding *)findings->items)[findings->count++] = (nbf_finding){
        sizeof(nbf_finding), .pass = p->id, .rewrote = rewrote, .value = n->value, .text = text};
    p->rewrites += rewrote;
    return NBF_OK;
}

size_t nbf_graph_finding_count(const nbf_graph *graph) { return graph ? graph->findings.count : 0; }

nbf_status nbf_graph_finding(const nbf_graph *graph, size_t index, nbf_finding *finding,
                             nbf_error *error) {
    NBF_TRY(NBF_CHECK_TAG(finding, "finding", error));
    if (index >= nbf_graph_finding_count(graph))
        return NBF_FAIL(error, NBF_INVALID, "finding %zu is not among the %zu", index,
                        nbf_graph_finding_count(graph));
    *finding = ((const nbf_finding *)graph->findings.items)[index];
    return NBF_OK;
}
