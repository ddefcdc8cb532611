package diagnose

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/snapshot"
)

// Unreadable explains why some kinds cannot be read, with one blocker for each distinct cause.
func Unreadable(s *snapshot.Snapshot, c Context, kinds []snapshot.Unreadable) []*v1.Blocker {
	return newExplainer(s, c).addUnreadable(nil, kinds)
}

func (e *explainer) addUnreadable(blockers []*v1.Blocker, kinds []snapshot.Unreadable) []*v1.Blocker {
	for _, kind := range kinds {
		b := e.failure(snapshot.Ref{Kind: kind.Kind}, kind.Err)
		known := slices.ContainsFunc(blockers, func(other *v1.Blocker) bool { return other.GetSummary() == b.GetSummary() })
		if !known && len(blockers) < maxPerBlocker {
			blockers = append(blockers, b)
		}
	}
	return blockers
}

// ThenRetry returns copies of Unreadable's blockers, for a job that has given up. In each,
// one command both removes the cause and retries the job.
func ThenRetry(blockers []*v1.Blocker, job string) []*v1.Blocker {
	var all []*v1.Blocker
	for _, b := range blockers {
		b = proto.CloneOf(b)
		if steps := b.GetNextSteps(); len(steps) > 0 {
			// The last step is the one for a backend that is gone for good.
			remedy := steps[len(steps)-1]
			remedy.Command = strings.TrimPrefix(remedy.GetCommand()+" && teardown retry "+snapshot.Quote(job), " && ")
		}
		all = append(all, b)
	}
	return all
}

func (e *explainer) unserved(b *v1.Blocker, err snapshot.UnservedError) {
	b.Summary = err.Error()
	if err.CRD == "" {
		b.NextSteps = []*v1.NextStep{step("Have its kind served again, or try as somebody who may read CRDs", "")}
		return
	}
	b.Object = &v1.Reference{ApiVersion: snapshot.CRD.Group + "/v1", Kind: snapshot.CRD.Kind, Name: err.CRD}
	command := "kubectl edit " + snapshot.RefOf(b.GetObject()).Args()
	b.NextSteps = []*v1.NextStep{step("Serve one of its versions again", command)}
}
