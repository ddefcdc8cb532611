package plan

import "slices"

// link is an ordering between node indexes. In the graph it is a vertex of its
// own, between all of first and all of then.
type link struct {
	reason      *reason
	first, then []int32
}

// untangle makes links acyclic. A pair of nodes loses its order only if it lies
// on a cycle with no weaker link, so the result does not depend on the order of
// the input, and takes one linear pass for each strength.
func untangle(nodes int, links []link) (kept, dropped []link) {
	var suspects [strengths][]link
	component, cyclic := components(nodes, links)
	for i, l := range links {
		if cyclic[component[nodes+i]] {
			suspects[l.reason.strength] = append(suspects[l.reason.strength], l)
		} else {
			kept = append(kept, l)
		}
	}

	var accepted []link
	for _, level := range slices.Backward(suspects[:]) {
		if len(level) == 0 {
			continue
		}
		component, cyclic := components(nodes, slices.Concat(level, accepted))
		for i, l := range level {
			own := component[nodes+i]
			if !cyclic[own] {
				accepted = append(accepted, l)
				continue
			}
			firstIn, firstOut := partition(l.first, component, own)
			thenIn, thenOut := partition(l.then, component, own)
			dropped = append(dropped, link{l.reason, firstIn, thenIn})
			for _, rest := range []link{{l.reason, firstOut, l.then}, {l.reason, firstIn, thenOut}} {
				if len(rest.first) > 0 && len(rest.then) > 0 {
					accepted = append(accepted, rest)
				}
			}
		}
	}
	return append(kept, accepted...), dropped
}

func partition(nodes, component []int32, own int32) (in, out []int32) {
	for _, n := range nodes {
		if component[n] == own {
			in = append(in, n)
		} else {
			out = append(out, n)
		}
	}
	return in, out
}

// components finds the strongly connected components, by Tarjan's method. Link
// i is vertex nodes+i. cyclic says which components have more than one vertex.
func components(nodes int, links []link) (component []int32, cyclic []bool) {
	next := make([][]int32, nodes+len(links))
	for i, l := range links {
		next[nodes+i] = l.then
		for _, n := range l.first {
			next[n] = append(next[n], int32(nodes+i))
		}
	}
	const open = -1
	component = slices.Repeat([]int32{open}, len(next))
	found, low := make([]int32, len(next)), make([]int32, len(next))
	var stack []int32
	var clock int32
	var visit func(v int32)
	visit = func(v int32) {
		clock++
		found[v] = clock
		low[v] = clock
		base := len(stack)
		stack = append(stack, v)
		for _, w := range next[v] {
			if found[w] == 0 {
				visit(w)
			}
			if component[w] == open {
				low[v] = min(low[v], low[w])
			}
		}
		if low[v] == found[v] {
			for _, w := range stack[base:] {
				component[w] = int32(len(cyclic))
			}
			cyclic = append(cyclic, len(stack)-base > 1)
			stack = stack[:base]
		}
	}
	for v := range next {
		if found[v] == 0 {
			visit(int32(v))
		}
	}
	return component, cyclic
}
