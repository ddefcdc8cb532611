package target

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/finding"
	"teardown.dev/teardown/internal/object"
)

// Control is how a release's manager is kept from undoing the job.
type Control int

// The ways to deal with a manager.
const (
	// Passive managers do nothing by themselves, and go after their members.
	Passive Control = iota
	// Stopped managers are patched first, and go after their members.
	Stopped
	// Begun managers have no switch. Their DELETE is sent first, which ends
	// their reconciling, and they are awaited after their members.
	Begun
	// First managers go before their members, as an owner would.
	First
)

// Release is what one tool installed as a unit.
type Release struct {
	// Name is "Helm release shop/web".
	Name string
	// Manager is the object that stands for it, if there is one.
	Manager *object.Object
	Control Control
	Members []Entry
	// Records are the tool's own bookkeeping, which goes last.
	Records     []*object.Object
	KeepRecords bool
	// Helm is set where there is a Helm release to open and close.
	Helm *Helm
	// Relabel takes kept members out of a kapp app.
	Relabel bool
	// Orphan keeps the members' dependents.
	Orphan bool
	// Pruning are the manager's finalizers that stand for its members.
	Pruning []string
	// Spares is set if the manager's controller deletes members by itself. It
	// says which ones that controller leaves.
	Spares func(Entry) bool
	// WouldSpare is Spares for a manager that only its own controller finalizes
	// once another controller deletes it, so that stopping it would block both.
	WouldSpare func(Entry) bool
	// Ambiguous is set for a suspended manager that would otherwise prune.
	Ambiguous bool
	// DependsOn are the managers whose members must outlive this one's.
	DependsOn []object.Ref
	// Operands are the kinds that an operator serves, and where.
	Operands []object.Scope
	// Leaves are objects that belong to it, but that its tool does not remove.
	Leaves []Leaving
	// Err says that it could not be read.
	Err error
}

// Leaving is an object that a release leaves behind.
type Leaving struct {
	Object *object.Object
	Reason string
	// Foreign objects belong to somebody else now.
	Foreign bool
}

// The kinds that manage other objects.
var (
	Kustomization = schema.GroupKind{Group: "kustomize.toolkit.fluxcd.io", Kind: "Kustomization"}
	HelmRelease   = schema.GroupKind{Group: "helm.toolkit.fluxcd.io", Kind: "HelmRelease"}
	Application   = schema.GroupKind{Group: "argoproj.io", Kind: "Application"}
	Subscription  = schema.GroupKind{Group: "operators.coreos.com", Kind: "Subscription"}
	CSV           = schema.GroupKind{Group: "operators.coreos.com", Kind: "ClusterServiceVersion"}
)

// IsCustomResource reports whether a kind is a manager of Flux, Argo CD or OLM, which install them as CRDs.
func IsCustomResource(kind schema.GroupKind) bool {
	return slices.Contains([]schema.GroupKind{Kustomization, HelmRelease, Application, Subscription, CSV}, kind)
}

// managers has a row for each tool.
var managers = []struct {
	is   func(*object.Object) bool
	read func(*gatherer, *Release)
}{
	{ofKind(Kustomization), (*gatherer).kustomization},
	{ofKind(HelmRelease), (*gatherer).fluxHelmRelease},
	{ofKind(Application), (*gatherer).application},
	{ofKind(Subscription), (*gatherer).subscription},
	{func(o *object.Object) bool { return o.Is(CSV) && !IsCopiedCSV(o) }, (*gatherer).csv},
	{isHelmOperand, (*gatherer).helmOperand},
	{isApplySet, (*gatherer).applySet},
}

func ofKind(kind schema.GroupKind) func(*object.Object) bool {
	return func(o *object.Object) bool { return o.Type.GroupKind == kind }
}

// Managed returns the release that an object stands for, or nil if it is no manager.
func Managed(s *object.Snapshot, o *object.Object, request *storev1.Request, findings *finding.List) *Release {
	for _, manager := range managers {
		if manager.is(o) {
			g := &gatherer{Snapshot: s, request: request, Findings: findings}
			r := &Release{Name: o.String(), Manager: o}
			manager.read(g, r)
			r.Err = g.Err
			return r
		}
	}
	return nil
}

// IsRelease reports whether an object is a manager, or a release's record.
func IsRelease(o *object.Object) bool {
	for _, manager := range managers {
		if manager.is(o) {
			return true
		}
	}
	return IsRecord(o)
}

// IsRecord reports whether an object is Helm's or kapp's record of a release.
func IsRecord(o *object.Object) bool {
	_, kapp := o.Labels[kappRecordLabel]
	return o.Is(object.Secret, object.ConfigMap) && (IsHelmRecord(o) || kapp)
}

// RecordUpdate returns a merge patch that stands, in a dry run, for the update with
// which a record's tool begins to uninstall.
func RecordUpdate(record *object.Object) string {
	if IsHelmRecord(record) {
		return `{"metadata":{"labels":{"status":"uninstalling"}}}`
	}
	return "{}"
}

// decode reads a manager's body, and reports whether it could.
func (g *gatherer) decode(o *object.Object, into any) bool {
	found, err := g.Decode(o.Ref(), into)
	g.fail(err)
	return found
}

// markBeyondNative notes who would leave some members that the job deletes.
func markBeyondNative(members []Entry, who string) {
	for i := range members {
		members[i].NativeLeaves = who
	}
}

// markUnlessPruning is markBeyondNative for all of a manager's members, unless the spec asks for them.
func (g *gatherer) markUnlessPruning(r *Release, who string) {
	if !g.request.GetSpec().GetPrune() {
		markBeyondNative(r.Members, who)
	}
}

// enrol adds an object that a release lists, if its live badges agree.
func (g *gatherer) enrol(r *Release, e Entry, badges map[string]string) {
	e.Why, e.Badges = "in "+r.Name, badges
	if e.Object != nil && r.Manager != nil && e.Object.UID == r.Manager.UID {
		return
	}
	if e.Object != nil && !Wears(e.Object, badges) {
		g.disown(r, e.Object)
		return
	}
	r.Members = append(r.Members, e)
}

func (g *gatherer) disown(r *Release, o *object.Object) {
	reason := "not marked as belonging to " + r.Name
	g.Findings.Warn(v1.Warning_NOT_A_MEMBER, reason+", and so left alone", o)
	r.Leaves = append(r.Leaves, Leaving{o, reason, true})
}

// pass goes over an object that has a release's label without being a member.
// What descends from a member follows that member, and is not worth a word.
func (g *gatherer) pass(r *Release, o *object.Object, badges map[string]string) {
	_, derived := object.ServiceOf(o)
	descends := slices.ContainsFunc(o.Owners, func(owner object.Owner) bool {
		live := g.ByUID(owner.UID)
		return live != nil && Wears(live, badges)
	})
	if !derived && !descends {
		g.disown(r, o)
	}
}

// Wears reports whether an object carries all of a release's badges.
func Wears(o *object.Object, badges map[string]string) bool {
	for key, value := range badges {
		if o.Tag(key) != value {
			return false
		}
	}
	return true
}

// keepsMembers reports whether the spec, or a suspension, leaves the members of a manager that prunes.
func (g *gatherer) keepsMembers(suspended bool) bool {
	if prune := g.request.GetSpec().Prune; prune != nil {
		return !*prune
	}
	return suspended
}

// quietly returns a gatherer whose findings are dropped.
func (g *gatherer) quietly() *gatherer {
	return &gatherer{Snapshot: g.Snapshot, request: g.request, Findings: &finding.List{}}
}

// applyPolicy spares a manager's members unless its own policy, or the spec, prunes them.
func (g *gatherer) applyPolicy(r *Release, leaves string, suspended bool) {
	spec := g.request.GetSpec()
	switch {
	case spec.Prune != nil && spec.GetPrune():
		for i := range r.Members {
			r.Members[i].Spare = ""
		}
		return
	case spec.Prune != nil:
		leaves = "--prune=false keeps the members of " + r.Name
	case leaves != "":
		leaves = r.Name + " " + leaves + "; --prune deletes its members anyway"
	case suspended:
		leaves, r.Ambiguous = r.Name+" is suspended", true
	default:
		return
	}
	for i := range r.Members {
		r.Members[i].Spare = leaves
	}
	r.Helm, r.KeepRecords = nil, true
}

// delegate leaves a manager's members to its own controller.
func (g *gatherer) delegate(r *Release, because string, spares func(Entry) bool) {
	r.Control, r.Spares, r.Pruning, r.Helm = First, spares, nil, nil
	g.Findings.Warn(v1.Warning_LEFT_TO_CONTROLLER, "its own controller deletes its members, because "+because, r.Manager)
}

// remote leaves a manager of another cluster to its controller.
func (g *gatherer) remote(r *Release, prunes bool) {
	if spec := g.request.GetSpec(); spec.Prune != nil && spec.GetPrune() != prunes {
		g.Findings.Refuse(v1.Refusal_INVALID_TARGET, "--prune cannot override a manager whose members are in another cluster", "change the manager's own policy, and leave out --prune", r.Manager)
	}
	g.delegate(r, "they are in another cluster", nil)
}

func finalizersAmong(o *object.Object, match func(string) bool) []string {
	return slices.DeleteFunc(slices.Clone(o.Finalizers), func(name string) bool { return !match(name) })
}

// ManagerOf names the Flux or Argo CD manager that an object's marks point at.
// An Application's namespace is not always among them.
func ManagerOf(o *object.Object) (object.Ref, bool) {
	for _, kind := range []schema.GroupKind{Kustomization, HelmRelease} {
		if name := o.Labels[kind.Group+"/name"]; name != "" {
			return object.Ref{Kind: kind, Namespace: o.Labels[kind.Group+"/namespace"], Name: name}, true
		}
	}
	if app, own := trackedBy(o); own {
		namespace, name, qualified := strings.Cut(app, "_")
		if !qualified {
			namespace, name = "", app
		}
		return object.Ref{Kind: Application, Namespace: namespace, Name: name}, true
	}
	return object.Ref{}, false
}
