package render

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	v1 "teardown.dev/teardown/gen/teardown/v1"
)

// maxEdges stays under the 500 that Mermaid draws by default.
const maxEdges = 400

// Mermaid draws a plan as a flowchart. A solid arrow leads from what goes first
// to what waits for it, and a dotted line from an object to what it brings in.
func Mermaid(plan *v1.Plan, all bool) string {
	c := chart{all: all, nodeOf: map[int32]string{}, drawn: map[[2]string]bool{}}
	c.text.WriteString("flowchart LR\n")
	for _, n := range buildTree(plan, all) {
		c.tree(n, "")
	}
	c.preparations(plan.GetPreparations())

	var kept, hooks groups
	for _, r := range plan.GetResources() {
		if r.GetAction() == v1.Resource_KEEP {
			kept.add(cause{reason: r.GetKind()}, r)
		} else if r.GetAction() == v1.Resource_HOOK {
			hooks.add(cause{reason: r.GetKind()}, r)
		}
	}
	for _, g := range kept.list {
		c.node(`(["%s"]):::kept`, "keep "+g.label())
	}
	for _, g := range hooks.list {
		c.node(`[["%s"]]`, "run hook: "+g.label())
	}
	for _, r := range plan.GetRefusals() {
		c.node(`["%s"]:::refused`, r.GetReason().String()+": "+r.GetMessage())
	}

	for _, row := range plan.GetOrder() {
		c.row(row)
	}
	for _, pair := range c.parentLinks {
		if !c.drawn[[2]string{pair[1], pair[0]}] {
			c.edge(pair[0], "-.-", pair[1])
		}
	}
	if c.omitted > 0 {
		c.node(`["%s"]`, count(c.omitted, "more arrow")+" not drawn")
	}
	c.text.WriteString("  classDef kept stroke:#2da44e,stroke-width:2px\n" +
		"  classDef refused stroke:#cf222e,stroke-width:2px\n")
	return c.text.String()
}

type chart struct {
	text        strings.Builder
	all         bool
	nodes       int
	nodeOf      map[int32]string
	parentLinks [][2]string
	drawn       map[[2]string]bool
	omitted     int
}

func (c *chart) node(shape, label string) string {
	id := fmt.Sprintf("n%d", c.nodes)
	c.nodes++
	fmt.Fprintf(&c.text, "  %s%s\n", id, fmt.Sprintf(shape, escapeMermaid(label)))
	return id
}

func (c *chart) tree(n *node, parent string) {
	id := c.node(`["%s"]`, n.label())
	for _, r := range n.members {
		c.nodeOf[r.GetIndex()] = id
	}
	if parent != "" {
		c.parentLinks = append(c.parentLinks, [2]string{parent, id})
	}
	for _, child := range n.children {
		c.tree(child, id)
	}
}

func (c *chart) preparations(preparations []*v1.Preparation) {
	var id string
	for _, p := range preparations {
		if c.all || len(preparations) <= maxReasons {
			id = c.node(`{{"%s"}}`, p.GetDescription())
		} else if id == "" {
			id = c.node(`{{"%s"}}`, count(len(preparations), "preparation"))
		}
		c.nodeOf[p.GetIndex()] = id
	}
}

// row draws one row of the order. Many to many goes through a junction, so that
// the arrows number the sum of the two sets and not their product.
func (c *chart) row(row *v1.Order) {
	first, then := c.nodesOf(row.GetFirst()), c.nodesOf(row.GetThen())
	if len(first) > 1 && len(then) > 1 {
		key := [2]string{strings.Join(first, " "), strings.Join(then, " ")}
		if c.drawn[key] {
			return
		}
		if c.full() {
			c.omitted += len(first) + len(then)
			return
		}
		c.drawn[key] = true
		junction := c.node(`("%s")`, row.GetRule())
		for _, from := range first {
			c.edge(from, "-->", junction)
		}
		for _, to := range then {
			c.edge(junction, "-->", to)
		}
		return
	}
	arrow := "-->"
	if row.GetRule() != "" {
		arrow += `|"` + escapeMermaid(row.GetRule()) + `"|`
	}
	for _, from := range first {
		for _, to := range then {
			c.edge(from, arrow, to)
		}
	}
}

func (c *chart) nodesOf(positions []int32) []string {
	var ids []string
	for _, i := range positions {
		if id, ok := c.nodeOf[i]; ok {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

func (c *chart) full() bool { return !c.all && len(c.drawn) >= maxEdges }

func (c *chart) edge(from, arrow, to string) {
	key := [2]string{from, to}
	if from == to || c.drawn[key] {
		return
	}
	if c.full() {
		c.omitted++
	} else {
		fmt.Fprintf(&c.text, "  %s %s %s\n", from, arrow, to)
	}
	c.drawn[key] = true
}

// escapeMermaid writes all but harmless characters as Mermaid's entity codes.
func escapeMermaid(text string) string {
	var b strings.Builder
	for _, r := range Clean(text) {
		if unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune(" -./,", r) {
			b.WriteRune(r)
		} else {
			fmt.Fprintf(&b, "#%d;", r)
		}
	}
	return b.String()
}
