package render

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	v1 "teardown.dev/teardown/gen/teardown/v1"
)

// object is a Resource or a Reference.
type object interface {
	GetApiVersion() string
	GetKind() string
	GetNamespace() string
	GetName() string
}

// title names an object as the service's own messages do: "Pod shop/web".
func title(o object) string { return o.GetKind() + " " + path(o) }

func path(o object) string {
	if o.GetNamespace() == "" {
		return o.GetName()
	}
	return o.GetNamespace() + "/" + o.GetName()
}

// TypedName names an object as kubectl's -o name does: "deployment.apps/web".
func TypedName(r *v1.Resource) string {
	kind := strings.ToLower(r.GetKind())
	if group, _, ok := strings.Cut(r.GetApiVersion(), "/"); ok {
		kind += "." + group
	}
	return Clean(kind + "/" + r.GetName())
}

// formatNumber groups digits in threes.
func formatNumber[N int | int32](n N) string {
	digits := strconv.Itoa(int(n))
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

// count gives "1 Pod" or "2 Pods".
func count[N int | int32](n N, noun string) string {
	switch {
	case n == 1, strings.HasSuffix(noun, "ts"):
		// It is singular, or already plural like Endpoints.
	case strings.HasSuffix(noun, "s"), strings.HasSuffix(noun, "x"),
		strings.HasSuffix(noun, "ch"), strings.HasSuffix(noun, "sh"):
		noun += "es"
	case len(noun) > 1 && strings.HasSuffix(noun, "y") && !strings.ContainsAny(noun[len(noun)-2:], "aeiou"):
		noun = noun[:len(noun)-1] + "ies"
	default:
		noun += "s"
	}
	return formatNumber(n) + " " + noun
}

// formatDuration gives a duration to the precision that a person wants of it.
func formatDuration(d time.Duration) string {
	d = max(d, 0)
	switch {
	case d < time.Second:
		return fmt.Sprintf("%.2fs", d.Seconds())
	case d < 10*time.Second:
		return fmt.Sprintf("%.1fs", d.Seconds())
	default:
		return formatWholeDuration(d)
	}
}

func formatWholeDuration(d time.Duration) string {
	s := int(max(d, 0).Seconds())
	switch {
	case s < 60:
		return fmt.Sprintf("%ds", s)
	case s < 3600:
		return fmt.Sprintf("%dm%02ds", s/60, s%60)
	default:
		return fmt.Sprintf("%dh%02dm", s/3600, s/60%60)
	}
}

// elapsed is how long a job took, or has taken so far.
func elapsed(job *v1.Job, now time.Time) time.Duration {
	if job.GetCreateTime() == nil {
		return 0
	}
	if job.GetEndTime() != nil {
		now = job.GetEndTime().AsTime()
	}
	return now.Sub(job.GetCreateTime().AsTime())
}

// objectSummary counts objects, and remembers enough of them to describe them all.
type objectSummary struct {
	size  int
	kinds map[string]int
	first []object
}

const maxExamples = 3

func (s *objectSummary) add(o object) {
	if s.kinds == nil {
		s.kinds = map[string]int{}
	}
	s.size++
	s.kinds[o.GetKind()]++
	if len(s.first) < maxExamples {
		s.first = append(s.first, o)
	}
}

// byKind gives "12 Pods, 3 Services and 4 others", commonest first.
func (s *objectSummary) byKind(limit int) string {
	kinds := slices.SortedFunc(maps.Keys(s.kinds), func(a, b string) int {
		return cmp.Or(s.kinds[b]-s.kinds[a], cmp.Compare(a, b))
	})
	var parts []string
	rest := s.size
	for i, kind := range kinds {
		if i == limit && len(kinds) > limit+1 {
			return strings.Join(parts, ", ") + " and " + count(rest, "other")
		}
		parts = append(parts, count(s.kinds[kind], kind))
		rest -= s.kinds[kind]
	}
	return strings.Join(parts, ", ")
}

// label is the one object's title, or else a count.
func (s *objectSummary) label() string {
	if s.size == 1 {
		return title(s.first[0])
	}
	return s.byKind(3)
}

// examples names as many of several objects as fit in a few words.
func (s *objectSummary) examples() string {
	if s.size < 2 {
		return ""
	}
	var names []string
	room := 44
	for i, o := range s.first {
		name := path(o)
		if len(s.kinds) > 1 {
			name = title(o)
		} else if i > 0 && o.GetNamespace() == s.first[i-1].GetNamespace() {
			name = o.GetName()
		}
		room -= len(name)
		if room < 0 && i > 0 {
			break
		}
		names = append(names, name)
	}
	if s.size > len(names) {
		names = append(names, "…")
	}
	return " (" + strings.Join(names, ", ") + ")"
}

// formatCounts gives the counts that are not zero: "12 deleted, 1 kept".
func formatCounts(c *v1.Counts) string {
	var parts []string
	for _, row := range []struct {
		n    int32
		word string
	}{
		{c.GetDeleted(), "deleted"}, {c.GetAbsent(), "already absent"}, {c.GetKept(), "kept"},
		{c.GetDeleting(), "deleting"}, {c.GetPending(), "waiting"},
		{c.GetTimedOut(), "timed out"}, {c.GetFailed(), "failed"}, {c.GetUnverified(), "unverified"},
		{c.GetRecreated(), "recreated"}, {c.GetSkipped(), "skipped"}, {c.GetForced(), "forced"},
	} {
		if row.n > 0 {
			parts = append(parts, formatNumber(row.n)+" "+row.word)
		}
	}
	return cmp.Or(strings.Join(parts, ", "), "no objects")
}

// deletedOfTotal gives how many objects are gone, of those that are to go.
func deletedOfTotal(c *v1.Counts) (gone, all int32) {
	return c.GetDeleted(), c.GetTotal() - c.GetKept() - c.GetAbsent()
}

func jobTone(state v1.Job_State) tone {
	switch state {
	case v1.Job_SUCCEEDED:
		return "1;" + green
	case v1.Job_FAILED, v1.Job_REFUSED:
		return red
	case v1.Job_CANCELLED:
		return "1;" + yellow
	default:
		return "1;" + cyan
	}
}

func resourceTone(state v1.Resource_State) tone {
	switch {
	case state == v1.Resource_SKIPPED, state == v1.Resource_DELETING:
		return yellow
	case isProblem(state):
		return red
	default:
		return normal
	}
}

// isProblem reports whether an object in this state fails its job.
func isProblem(state v1.Resource_State) bool {
	switch state {
	case v1.Resource_TIMED_OUT, v1.Resource_FAILED, v1.Resource_UNVERIFIED, v1.Resource_RECREATED, v1.Resource_SKIPPED:
		return true
	default:
		return false
	}
}
