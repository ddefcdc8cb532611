package render

import (
	"strings"

	v1 "teardown.dev/teardown/gen/teardown/v1"
)

// waits says what the objects of a plan wait for. A row of the order stands for
// every pair of its two sets, so rows are only ever indexed and summarised.
type waits struct {
	plan         *v1.Plan
	preparations map[int32]*v1.Preparation
	rowsBefore   map[int32][]*v1.Order
	summaries    map[*v1.Order]string
}

func newWaits(plan *v1.Plan) *waits {
	w := &waits{
		plan:         plan,
		preparations: map[int32]*v1.Preparation{},
		rowsBefore:   map[int32][]*v1.Order{},
		summaries:    map[*v1.Order]string{},
	}
	for _, p := range plan.GetPreparations() {
		w.preparations[p.GetIndex()] = p
	}
	for _, row := range plan.GetOrder() {
		for _, i := range row.GetThen() {
			w.rowsBefore[i] = append(w.rowsBefore[i], row)
		}
	}
	return w
}

// wait is what a node waits for by one rule.
type wait struct{ what, rule string }

// of returns what a node waits for. Waiting for its parent is so common that it
// is reported separately, and printed in fewer words.
func (w *waits) of(n *node) (list []wait, forParent bool) {
	var rules []string
	rows := map[string][]*v1.Order{}
	seen := map[*v1.Order]bool{}
	for _, r := range n.members {
		for _, row := range w.rowsBefore[r.GetIndex()] {
			switch {
			case len(row.GetFirst()) == 1 && r.Parent != nil && row.GetFirst()[0] == r.GetParent():
				forParent = true
			case !seen[row]:
				seen[row] = true
				if rows[row.GetRule()] == nil {
					rules = append(rules, row.GetRule())
				}
				rows[row.GetRule()] = append(rows[row.GetRule()], row)
			}
		}
	}
	for _, rule := range rules {
		if what := w.summary(rows[rule], n.size); what != "" {
			list = append(list, wait{what, rule})
		}
	}
	return list, forParent
}

// summary describes what comes first in some rows. Merging large rows anew for
// each object that shares them would take quadratic time, so past a budget the
// largest row is described instead.
func (w *waits) summary(rows []*v1.Order, waiting int) string {
	largest := rows[0]
	size := 0
	for _, row := range rows {
		size += len(row.GetFirst())
		if len(row.GetFirst()) > len(largest.GetFirst()) {
			largest = row
		}
	}
	if len(rows) > 1 && size <= 100*(waiting+len(rows)) {
		return w.describe(rows)
	}
	text, ok := w.summaries[largest]
	if !ok {
		text = w.describe([]*v1.Order{largest})
		w.summaries[largest] = text
	}
	if len(rows) > 1 {
		text += ", and more"
	}
	return text
}

func (w *waits) describe(rows []*v1.Order) string {
	var objects objectSummary
	var steps []string
	seen := map[int32]bool{}
	for _, row := range rows {
		for _, i := range row.GetFirst() {
			if seen[i] {
				continue
			}
			seen[i] = true
			if p := w.preparations[i]; p != nil {
				steps = append(steps, `"`+p.GetDescription()+`"`)
			} else if i >= 0 && int(i) < len(w.plan.GetResources()) {
				objects.add(w.plan.GetResources()[i])
			}
		}
	}
	if len(steps) > 2 {
		steps = []string{count(len(steps), "preparation")}
	}
	if objects.size == 2 {
		steps = append(steps, title(objects.first[0]), title(objects.first[1]))
	} else if objects.size > 0 {
		steps = append(steps, objects.label())
	}
	return strings.Join(steps, ", ")
}
