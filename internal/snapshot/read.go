package snapshot

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Read is one request for a list or, with a name, for one object.
type Read struct {
	Scope
	Name string
	Full bool
	// DryRun asks instead whether the object's DELETE would be accepted or, with Patch, that merge patch.
	DryRun bool
	Patch  string
}

// Answer is what a Read gave. A missing object is no error, just no objects.
type Answer struct {
	Objects []*Object
	// Version is a list's resource version.
	Version string
	// Sent is when a list's request left the queue.
	Sent time.Time
	Err  error
}

// Fill runs a pure function of the snapshot until it needs no more reads.
// load makes reads, and answers them in the same order.
func (s *Snapshot) Fill(decide func(), load func([]Read) ([]Answer, error)) error {
	for {
		decide()
		if !s.Pending() {
			return nil
		}
		reads := s.mergeReads()
		answers, err := load(reads)
		if err != nil {
			return err
		}
		for i, read := range reads {
			s.storeAnswer(read, answers[i])
		}
		clear(s.pendingReads)
		maps.DeleteFunc(s.scanned, func(_ string, done bool) bool { return !done })
		s.byUID = nil
		s.children = nil
	}
}

const (
	// A first list costs about as much as this many GETs, and a later one as
	// much as one for every objectsPerGet objects that it returns.
	getsPerList   = 3
	objectsPerGet = 50
	// Past this many namespaces, one cluster-wide list is cheaper.
	namespacesPerList = 16
)

// mergeReads combines the pending reads into as few requests as will cover them. If a
// wider read fails, the narrow ones are requested again, and are then sent unmerged.
func (s *Snapshot) mergeReads() []Read {
	wanted := maps.Clone(s.pendingReads)
	widen := func(wider func(Read) (Read, bool), isWorthwhile func(Read, int) bool) {
		groups := map[Read][]Read{}
		for read := range wanted {
			if wide, ok := wider(read); ok {
				groups[wide] = append(groups[wide], read)
			}
		}
		for wide, narrow := range groups {
			_, tried := s.answers[wide]
			if wanted[wide] || (!tried && isWorthwhile(wide, len(narrow))) {
				for _, read := range narrow {
					delete(wanted, read)
				}
				wanted[wide] = true
			}
		}
	}

	// Replace many GETs with one list.
	listForGet := func(r Read) (Read, bool) {
		return Read{Scope: r.Scope, Full: r.Full}, r.Name != "" && !r.DryRun
	}
	widen(listForGet, func(list Read, gets int) bool {
		// These are too large, or too private, to read whole without need.
		tooLarge := list.Full && slices.Contains([]schema.GroupKind{Secret, ConfigMap, CRD}, list.Kind)
		if _, cached := s.Listed(list.Scope); cached {
			// A second list comes from the API server's cache, and a GET never does.
			return !tooLarge && gets > len(s.Known(list.Kind, list.Namespace))/objectsPerGet
		}
		return !tooLarge && gets > getsPerList
	})

	// Replace lists in many namespaces with one cluster-wide list.
	clusterWideList := func(r Read) (Read, bool) {
		return Read{Kind: r.Kind, Full: r.Full}, r.Name == "" && r.Namespace != ""
	}
	widen(clusterWideList, func(_ Read, lists int) bool { return lists > namespacesPerList })

	// Bodies come last, so that metadata does not replace them.
	return slices.SortedFunc(maps.Keys(wanted), func(a, b Read) int {
		switch {
		case a.Full == b.Full:
			return Ref{a.Kind, a.Namespace, a.Name}.Compare(Ref{b.Kind, b.Namespace, b.Name})
		case a.Full:
			return 1
		}
		return -1
	})
}

func (s *Snapshot) storeAnswer(read Read, answer Answer) {
	if read.DryRun {
		s.dryRuns[read] = answer.Err
		return
	}
	s.answers[read] = Answer{Version: answer.Version, Err: answer.Err}
	if !answer.Sent.IsZero() && (s.Began.IsZero() || answer.Sent.Before(s.Began)) {
		s.Began = answer.Sent
	}
	if answer.Err != nil {
		return
	}
	if s.objects[read.Kind] == nil {
		s.objects[read.Kind] = map[string]*bucket{}
	}
	buckets := s.objects[read.Kind]
	for i, o := range answer.Objects {
		old := s.Peek(o.Ref())
		if old != nil && old.Body != nil && o.Body == nil && old.UID == o.UID {
			if old.Version == o.Version {
				answer.Objects[i] = old
			} else {
				// Bodies that were listed must stay there for Bodies to return.
				o.Body = old.Body
			}
		}
	}
	// Drop what this answer replaces.
	existing := buckets[read.Namespace]
	switch {
	case read.Name != "" && existing != nil:
		delete(existing.byName, read.Name)
		existing.sorted = nil
	case read.Name == "" && read.Namespace == "":
		clear(buckets)
	case read.Name == "":
		delete(buckets, read.Namespace)
	}
	for _, o := range answer.Objects {
		b := buckets[o.Namespace]
		if b == nil {
			b = &bucket{byName: map[string]*Object{}}
			buckets[o.Namespace] = b
		}
		b.byName[o.Name] = o
		b.sorted = nil
	}
}

// Sources returns every collection that something was read from, with the
// version at which it was listed, or "" if it was not.
func (s *Snapshot) Sources() map[Scope]string {
	sources := map[Scope]string{}
	for read, answer := range s.answers {
		if answer.Err == nil {
			sources[read.Scope] = cmp.Or(answer.Version, sources[read.Scope])
		}
	}
	return sources
}

// Size counts the objects that were read, and the reads that it took.
func (s *Snapshot) Size() (objects, reads int) {
	for _, buckets := range s.objects {
		for _, b := range buckets {
			objects += len(b.byName)
		}
	}
	return objects, len(s.answers)
}

// Scans returns the namespaces that were scanned, with "" for the cluster.
func (s *Snapshot) Scans() []string { return slices.Collect(maps.Keys(s.scanned)) }

// Unlisted returns the error of each kind that a scan of a namespace could not list.
func (s *Snapshot) Unlisted(namespace string) map[*Type]error {
	failed := map[*Type]error{}
	for _, t := range s.Deletable() {
		if !t.Namespaced && namespace != "" {
			continue
		}
		if err := s.requestList(Read{Scope: Scope{t.GroupKind, namespace}}); Failed(err) {
			failed[t] = err
		}
	}
	return failed
}

// Uninspected names the kinds that some scan could not list.
func (s *Snapshot) Uninspected() []string {
	names := map[*Type]string{}
	// The cluster comes first, so that a namespace's own failure overwrites it.
	for _, namespace := range slices.Sorted(maps.Keys(s.scanned)) {
		for t, err := range s.Unlisted(namespace) {
			switch {
			case !apierrors.IsForbidden(err):
				names[t] = Unreadable{Name: t.Plural(), Err: err}.String()
			case namespace == "" && t.Namespaced:
				names[t] = ""
			default:
				names[t] = t.Plural()
			}
		}
	}
	if s.crdsHidden {
		crds, _ := s.Type(CRD) // It is served, since its list was forbidden.
		names[crds] = crds.Plural()
	}
	all := slices.DeleteFunc(slices.Collect(maps.Values(names)), func(name string) bool { return name == "" })
	// A caller with rights in one namespace would otherwise see every kind named here.
	if elsewhere := len(names) - len(all); elsewhere > 0 {
		all = append(all, Count(elsewhere, "kind")+" in other namespaces")
	}
	for _, gv := range s.Stale {
		all = append(all, Unreadable{Name: gv.String(), Err: StaleError{gv}}.String())
	}
	slices.Sort(all)
	return all
}

// validName reports whether text can be one segment of a URL's path. No object
// has any other name.
func validName(name string) bool {
	return name != "" && name != "." && name != ".." && !strings.ContainsAny(name, "/%")
}
