package render

import (
	"bytes"
	"encoding/json"
	"encoding/xml"
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/timestamppb"
	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	v1 "teardown.dev/teardown/gen/teardown/v1"
)

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

const hostile = "a\x1b[2J\r\n\u009b\u202e\"]; ``` <b>&|@all"

// builder makes a plan.
type builder struct{ *v1.Plan }

func newPlan() builder {
	return builder{&v1.Plan{Cluster: &v1.Cluster{Server: "https://cluster.example"}, Counts: &v1.Counts{}}}
}

func (b builder) add(kind, name, why string, parent ...*v1.Resource) *v1.Resource {
	r := &v1.Resource{
		ApiVersion: "v1", Kind: kind, Namespace: "shop", Name: name, Why: why,
		Index: int32(len(b.Resources)), Action: v1.Resource_DELETE, State: v1.Resource_PENDING,
	}
	for _, p := range parent {
		r.Parent = new(p.GetIndex())
		row := &v1.Order{Rule: "an owner first", First: []int32{p.GetIndex()}, Then: []int32{r.GetIndex()}}
		b.Order = append(b.Order, row)
	}
	b.Resources = append(b.Resources, r)
	b.Counts.Total++
	b.Counts.Pending++
	return r
}

func planText(plan *v1.Plan, style Style) string {
	page := NewPage(style)
	page.Plan(plan)
	return page.String()
}

func each(resources ...*v1.Resource) Resources {
	return func(yield func(*v1.Resource, error) bool) {
		for _, r := range resources {
			if !yield(r, nil) {
				return
			}
		}
	}
}

func outcomeOf(job *v1.Job, resources ...*v1.Resource) *Outcome {
	o := &Outcome{Job: job}
	for _, r := range resources {
		o.Add(r)
	}
	return o
}

func stuck(i int, state v1.Resource_State) *v1.Resource {
	return &v1.Resource{
		Kind: "Widget", Namespace: "shop", Name: fmt.Sprint("w", i), Index: int32(i), State: state,
		Reason:    "held by a finalizer",
		StartTime: timestamppb.New(epoch), Deadline: timestamppb.New(epoch.Add(5 * time.Minute)),
		Blockers: []*v1.Blocker{{
			Summary: "finalizer example.com/cleanup",
			NextSteps: []*v1.NextStep{{
				Description: "remove it",
				Command:     "teardown retry j --remove-finalizer example.com/cleanup",
			}},
			Causes: []*v1.Blocker{{
				Summary: "its controller has no replicas", Guess: true, Evidence: []string{"replicas: 0"},
				NextSteps: []*v1.NextStep{{Description: "scale it up"}},
			}},
		}},
	}
}

func assertPlain(t *testing.T, text string) {
	t.Helper()
	assert.False(t, strings.ContainsFunc(strings.ReplaceAll(text, "\n", ""), isControl), "%q", text)
}

func TestClean(t *testing.T) {
	for text, want := range map[string]string{
		"plain 日本語":      "plain 日本語",
		"a\nb\tc":        "a b c",
		"\x1b[31m\r\x7f": `\x1b[31m\x0d\x7f`,
		"\u009b\u202e":   `\u009b\u202e`,
		"\x9b":           "\ufffd",
	} {
		assert.Equal(t, want, Clean(text))
	}
	rapid.Check(t, func(t *rapid.T) {
		clean := Clean(string(rapid.SliceOf(rapid.Byte()).Draw(t, "text")))
		require.True(t, utf8.ValidString(clean))
		require.False(t, strings.ContainsFunc(clean, isControl))
	})
}

func TestCount(t *testing.T) {
	for noun, want := range map[string]string{
		"Pod":           "Pods",
		"Ingress":       "Ingresses",
		"NetworkPolicy": "NetworkPolicies",
		"Gateway":       "Gateways",
		"Endpoints":     "Endpoints",
	} {
		assert.Equal(t, "12,000 "+want, count(12000, noun))
		assert.Equal(t, "1 "+noun, count(1, noun))
	}
}

func TestPlanSaysWhyAndWhatWaits(t *testing.T) {
	b := newPlan()
	pod := b.add("Pod", "web-1", "owned by Deployment web", b.add("Deployment", "web", "in app.yaml"))
	config := b.add("ConfigMap", "web", "in app.yaml")
	b.Order = append(b.Order, &v1.Order{
		Rule:  "a Pod before what it uses",
		First: []int32{pod.GetIndex()},
		Then:  []int32{config.GetIndex()},
	})
	kept := b.add("Secret", "tls", "in app.yaml")
	kept.Action = v1.Resource_KEEP
	kept.State = v1.Resource_KEPT
	kept.Reason = "kept by a rule"
	b.Counts.Kept = 1

	assert.Equal(t, `Cluster https://cluster.example

Delete
  Deployment shop/web  in app.yaml
  └─ Pod shop/web-1  owned by Deployment web; goes after it
  ConfigMap shop/web  in app.yaml
     waits for Pod shop/web-1: a Pod before what it uses

Keep
  Secret shop/tls  kept by a rule

Plan: 3 to delete, 1 to keep.
`, planText(b.Plan, Style{}))
}

func TestLargePlansStayReadable(t *testing.T) {
	const size = 10_000
	for name, build := range map[string]func(builder){
		"many services": func(b builder) {
			row := &v1.Order{Rule: "a Pod before what it uses"}
			for i := range size / 4 {
				name := fmt.Sprint("s", i)
				pod := b.add("Pod", name, "owned", b.add("ReplicaSet", name, "owned", b.add("Deployment", name, "named")))
				row.First = append(row.First, pod.GetIndex())
				row.Then = append(row.Then, b.add("Secret", name, "named").GetIndex())
			}
			b.Order = append(b.Order, row)
		},
		"many kinds": func(b builder) {
			for i := range size {
				b.add(fmt.Sprint("Kind", i), "x", "named")
			}
		},
		"one long chain": func(b builder) {
			last := b.add("ConfigMap", "root", "named")
			for i := range size - 1 {
				last = b.add("ConfigMap", fmt.Sprint(i), "owned", last)
			}
		},
		"rings of owners": func(b builder) {
			for range size / 2 {
				first := b.add("ConfigMap", "a", "owned")
				first.Parent = new(b.add("Secret", "b", "owned", first).GetIndex())
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := newPlan()
			build(b)
			assert.Less(t, strings.Count(planText(b.Plan, Style{}), "\n"), 50)
			assert.Less(t, strings.Count(Mermaid(b.Plan, false), "\n"), 50)
			assert.Equal(t, size, sizeOf(buildTree(b.Plan, false)))
			assert.Greater(t, strings.Count(planText(b.Plan, Style{All: true}), "\n"), size)
		})
	}
}

func sizeOf(tree []*node) (size int) {
	for _, n := range tree {
		size += n.size + sizeOf(n.children)
	}
	return size
}

func TestEveryObjectIsInTheTreeOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		b := newPlan()
		size := rapid.Int32Range(1, 200).Draw(t, "size")
		for range size {
			r := b.add(fmt.Sprint("Kind", rapid.IntRange(0, 40).Draw(t, "kind")), "x", "")
			r.Parent = rapid.Ptr(rapid.Int32Range(0, size-1), true).Draw(t, "parent")
		}
		require.EqualValues(t, size, sizeOf(buildTree(b.Plan, rapid.Bool().Draw(t, "all"))))
	})
}

func TestSummaryGroupsAndLeadsToTheRoot(t *testing.T) {
	o := outcomeOf(&v1.Job{
		Id: "j", State: v1.Job_FAILED, Done: true, Message: "the job timed out: 1 deleted, 5000 timed out",
		Counts:     &v1.Counts{Deleted: 1, TimedOut: 5000, Skipped: 1, Forced: 1},
		CreateTime: timestamppb.New(epoch), EndTime: timestamppb.New(epoch.Add(301 * time.Second)),
	},
		&v1.Resource{Kind: "Namespace", Name: "shop", State: v1.Resource_SKIPPED, Reason: "its contents remain"},
		&v1.Resource{Kind: "Gadget", Name: "g", State: v1.Resource_DELETED, ForcedFinalizers: []string{"example.com/x"}},
	)
	for i := range 5000 {
		o.Add(stuck(i, v1.Resource_TIMED_OUT))
	}
	page := NewPage(Style{})
	page.Summary(o, epoch)
	assert.Equal(t, `Deleted
  Gadget g

Forced (what these finalizers guarded may have leaked)
  Gadget g: removed example.com/x

Not gone
  TIMED_OUT 5,000 Widgets (shop/w0, w1, w2, …): held by a finalizer
  │ for example, Widget shop/w0:
  └─ finalizer example.com/cleanup
     └─ its controller has no replicas (a guess)
        seen: replicas: 0
        next: scale it up
     next: remove it
           teardown retry j --remove-finalizer example.com/cleanup
  SKIPPED Namespace shop: its contents remain

FAILED 1 deleted, 5,000 timed out, 1 skipped, 1 forced (job j, 5m01s)
  the job timed out
Once the cause is mended, delete what is left:
  teardown retry j
`, page.String())
}

func TestHostileTextStaysText(t *testing.T) {
	ref := &v1.Reference{Kind: hostile, Name: hostile}
	b := newPlan()
	r := b.add(hostile, hostile, hostile)
	b.Order = []*v1.Order{{Rule: hostile, First: []int32{0}, Then: []int32{b.add("Pod", hostile, hostile).GetIndex()}}}
	b.Cluster.Server = hostile
	b.Uninspected = []string{hostile}
	b.Warnings = []*v1.Warning{{Message: hostile, Objects: []*v1.Reference{ref}}}
	b.Refusals = []*v1.Refusal{{Message: hostile, Resolution: hostile}}
	b.Leftovers = []*v1.Leftover{{Object: ref, Reason: hostile}}
	b.Preparations = []*v1.Preparation{{Index: 2, Description: hostile}}
	r.State = v1.Resource_FAILED
	r.Reason = hostile
	r.Blockers = []*v1.Blocker{{
		Summary:   hostile,
		Evidence:  []string{hostile},
		NextSteps: []*v1.NextStep{{Description: hostile, Command: hostile}},
	}}
	job := &v1.Job{
		Id: hostile, State: v1.Job_FAILED, Done: true,
		Message: hostile, Description: hostile, Cluster: b.Cluster, Warnings: b.Warnings,
	}
	o := outcomeOf(job, r)

	t.Run("terminal", func(t *testing.T) {
		page := NewPage(Style{Width: 30})
		page.Plan(b.Plan)
		page.Header(job)
		page.Summary(o, epoch)
		page.Error(hostile)
		page.Jobs([]*v1.Job{job}, nil, epoch)
		page.Orphans([]*v1.Orphan{{Kind: hostile, Reason: hostile, Metadata: &v1.Orphan_Metadata{Name: hostile}}})
		page.Explanation(&v1.ExplainResourcesResponse{Resources: []*v1.Resource{r}}, "")
		assertPlain(t, page.String()+Question(b.Plan)+TypedName(r))
	})
	t.Run("mermaid", func(t *testing.T) {
		chart := Mermaid(b.Plan, false)
		assertPlain(t, chart)
		for _, raw := range []string{`"];`, "`", "<b", "&", "@"} {
			assert.NotContains(t, chart, raw)
		}
	})
	t.Run("markdown", func(t *testing.T) {
		report := Markdown(o, Style{}, epoch)
		assertPlain(t, report)
		assert.Contains(t, report, "- Job: ```` "+Clean(hostile)+" ````\n")
		assert.Contains(t, report, "\n````text\n")
	})
	t.Run("junit", func(t *testing.T) {
		var out bytes.Buffer
		require.NoError(t, JUnit(&out, o, each(r), Style{}, epoch))
		var report struct {
			Failures int        `xml:"failures,attr"`
			Cases    []testCase `xml:"testsuite>testcase"`
		}
		require.NoError(t, xml.Unmarshal(out.Bytes(), &report))
		assert.Equal(t, 2, report.Failures)
		require.Len(t, report.Cases, 2)
		assert.Equal(t, Clean(path(r)), report.Cases[1].Name)
	})
	t.Run("json", func(t *testing.T) {
		var out bytes.Buffer
		require.NoError(t, JobJSON(&out, job, each(r)))
		assertPlain(t, out.String())
		var document struct{ Resources []struct{ Name string } }
		require.NoError(t, json.Unmarshal(out.Bytes(), &document))
		assert.Equal(t, hostile, document.Resources[0].Name)
	})
}

func TestJobDocuments(t *testing.T) {
	job := &v1.Job{Id: "123", State: v1.Job_RUNNING}
	odd := &v1.Resource{Name: "true", Reason: "two\nlines: \x1b\n"}
	for _, resources := range [][]*v1.Resource{nil, {odd}, {odd, stuck(1, v1.Resource_DELETING)}} {
		var asJSON, asYAML bytes.Buffer
		require.NoError(t, JobJSON(&asJSON, job, each(resources...)))
		require.NoError(t, JobYAML(&asYAML, job, each(resources...)))
		converted, err := yaml.YAMLToJSONStrict(asYAML.Bytes())
		require.NoError(t, err)
		assert.JSONEq(t, asJSON.String(), string(converted))

		var document map[string]any
		require.NoError(t, json.Unmarshal(asJSON.Bytes(), &document))
		assert.Equal(t, false, document["done"])
		assert.Len(t, document["resources"], len(resources))
	}
}

func running(total int32) *v1.Job {
	return &v1.Job{
		Id:         "j",
		State:      v1.Job_RUNNING,
		CreateTime: timestamppb.New(epoch),
		Counts:     &v1.Counts{Total: total, Pending: total},
	}
}

func TestAPipeGetsFewLines(t *testing.T) {
	const size = 10_000
	var out bytes.Buffer
	progress := NewProgress(NewConsole(&out), Style{}, running(size), false)
	for i := range size {
		progress.Observe(&v1.Event{Type: v1.Event_BLOCKED, Resource: stuck(i, v1.Resource_DELETING)})
	}
	for i := range int32(size) {
		if i%10 == 0 {
			progress.Tick(epoch.Add(time.Duration(i/10) * time.Second))
		}
		progress.Observe(&v1.Event{Type: v1.Event_NOTE, Message: "a note"})
		progress.Observe(&v1.Event{
			Type: v1.Event_RESOURCE, Resource: &v1.Resource{Index: i, State: v1.Resource_DELETED},
			Counts: &v1.Counts{Total: size, Deleted: i + 1, Deleting: size - i - 1},
		})
	}
	progress.Close()
	assertPlain(t, out.String())
	assert.Less(t, strings.Count(out.String(), "\n"), 40)
	assert.Equal(t, 1, strings.Count(out.String(), "its controller has no replicas (a guess)"))
	assert.Empty(t, progress.unfinished)
}

func TestAPipeHearsWhyAnObjectIsNotAskedYet(t *testing.T) {
	var out bytes.Buffer
	progress := NewProgress(NewConsole(&out), Style{}, running(1), false)

	progress.Observe(&v1.Event{Type: v1.Event_BLOCKED, Resource: stuck(0, v1.Resource_PENDING)})
	progress.Tick(epoch)

	assert.Contains(t, out.String(), "its controller has no replicas")
}

func TestTheLiveViewFitsItsWindow(t *testing.T) {
	for _, window := range [][2]int{{120, 40}, {40, 10}, {12, 4}, {2, 2}} {
		console := NewConsole(&bytes.Buffer{})
		console.Size = func() (int, int) { return window[0], window[1] }
		progress := NewProgress(console, Style{Color: true}, running(50), false)
		for i := range 50 {
			r := stuck(i, v1.Resource_DELETING)
			r.Reason = fmt.Sprint("理由 ", i, hostile)
			progress.Observe(&v1.Event{Type: v1.Event_BLOCKED, Resource: r})
		}
		view := progress.view(epoch.Add(7 * time.Second))
		assert.Less(t, strings.Count(view, "\n"), window[1])
		for line := range strings.Lines(view) {
			assert.Less(t, visibleWidth(line), window[0], "%q", line)
		}
		if window[0] > 100 {
			assert.Contains(t, view, "7s/5m00s")
			assert.Contains(t, view, "its controller has no replicas")
		}
	}
}

func TestNarrowPagesWrapButKeepCommandsWhole(t *testing.T) {
	page := NewPage(Style{Width: 36})
	page.Summary(outcomeOf(&v1.Job{Id: "j", State: v1.Job_FAILED, Done: true}, stuck(0, v1.Resource_TIMED_OUT)), epoch)
	assert.Contains(t, page.String(), "teardown retry j --remove-finalizer example.com/cleanup\n")
	for line := range strings.Lines(page.String()) {
		if !strings.Contains(line, "teardown") {
			assert.LessOrEqual(t, visibleWidth(line), 36, line)
		}
	}
}
