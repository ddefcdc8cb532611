package plan

// orderingRules are all the rules that only read the plan. To add one, write its function and list it here.
// The function names its reason once, and says which nodes go before which:
//
//	func orderExample(v *view) (found orderings) {
//		why := &reason{text: "an Ingress before the Services of its namespace", strength: byNeed}
//		services := v.byNamespace(snapshot.Service).nodes
//		for namespace, ingresses := range v.byNamespace(snapshot.Ingress).all {
//			found.before(why, ingresses, services[namespace])
//		}
//		return found
//	}
//
// Order one set before another, never pair by pair, so that the graph stays near-linear. A rule may ask the
// snapshot for anything: what has not been read yet is read, and the rule runs again. view.go has the lookups.
// List a new rule in docs/order.md.
var orderingRules = []func(*view) orderings{
	orderOwners,
	orderUncertainOwners,
	orderContainers,
	orderPods,
	orderControllers,
	orderNamesInSpecs,
	orderStorage,
	orderDevices,
	orderWebhooks,
	orderAggregates,
	orderConversions,
	orderExplicit,
}

// strength decides which ordering gives way in a cycle. The weakest is first. Most new rules are byNeed.
type strength int

const (
	// These two only say when a CRD is asked to go.
	byCRDItself strength = iota
	byCRDFirst
	// byName is for a name in a spec that may be a reference, and byGuess for what may be a controller.
	byName
	byGuess
	// byCoverage is for what a webhook or an API serves.
	byCoverage
	// byOwner is for an owner before its dependents.
	byOwner
	// byNeed is for what a running object uses.
	byNeed
	// byRights is for the caller's own permissions, which go last.
	byRights
	// byController is for a controller, backend or driver that is known to be needed.
	byController
	// byUncertainOwner is for an owner that may stay, whose dependents must then stay too.
	byUncertainOwner
	// These are what somebody has asked for, and what follows from that.
	byExplicitCascade
	byExplicitContainer
	byExplicit
	byRelease
	byStop
	byContainer
	strengths
)

// reason is why one set goes before another.
type reason struct {
	// text is shown in the plan.
	text     string
	strength strength
	// native says that the order may be left to Kubernetes when it empties a Namespace.
	// Without it, a Namespace that has such an ordering is not sent its DELETE early: see mark_early.go.
	native bool
	// quiet says that it is broad on purpose, so that dropping a part of it is no news.
	quiet bool
}

// ordering says that everything in first goes before everything in then.
type ordering struct {
	reason      *reason
	first, then []*node
	// exact keeps it from being carried over to the owners of then.
	exact bool
}

// orderings are what a rule returns.
type orderings []ordering

// before also holds back the owners of then, since their DELETE would cascade to it.
func (o *orderings) before(why *reason, first, then []*node) {
	o.add(ordering{why, first, then, false})
}

// exactlyBefore holds back only then.
func (o *orderings) exactlyBefore(why *reason, first, then []*node) {
	o.add(ordering{why, first, then, true})
}

func (o *orderings) add(one ordering) {
	if len(one.first) > 0 && len(one.then) > 0 {
		*o = append(*o, one)
	}
}
