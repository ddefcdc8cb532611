package render

import (
	"cmp"
	"time"

	"github.com/mattn/go-runewidth"
	"k8s.io/apimachinery/pkg/util/duration"

	v1 "teardown.dev/teardown/gen/teardown/v1"
)

// table adds aligned columns. The last one holds prose, and wraps.
func (p *Page) table(header []string, rows [][]span) {
	head := make([]span, len(header))
	for i, text := range header {
		head[i] = dim(text)
	}
	rows = append([][]span{head}, rows...)
	widths := make([]int, len(header)-1)
	for _, row := range rows {
		for i := range widths {
			widths[i] = max(widths[i], runewidth.StringWidth(Clean(row[i].text)))
		}
	}
	for _, row := range rows {
		for i, width := range widths {
			row[i].text = runewidth.FillRight(Clean(row[i].text), width+2)
		}
		p.hangingLine("", "    ", row...)
	}
}

// Jobs adds a table of jobs. Those in idle are unfinished, with no process to run them.
func (p *Page) Jobs(jobs []*v1.Job, idle map[string]bool, now time.Time) {
	rows := make([][]span, len(jobs))
	for i, job := range jobs {
		state := span{job.GetState().String(), jobTone(job.GetState())}
		if idle[job.GetId()] {
			state = span{state.text + " (idle)", yellow}
		}
		gone, all := deletedOfTotal(job.GetCounts())
		rows[i] = []span{
			plain(job.GetId()), state, plain(formatNumber(gone) + "/" + formatNumber(all)),
			plain(duration.HumanDuration(now.Sub(job.GetCreateTime().AsTime()))), plain(job.GetDescription()),
		}
	}
	p.table([]string{"JOB", "STATE", "GONE", "AGE", "TARGETS"}, rows)
}

// Orphans adds a table of what has been left behind.
func (p *Page) Orphans(orphans []*v1.Orphan) {
	rows := make([][]span, len(orphans))
	for i, o := range orphans {
		rows[i] = []span{
			plain(cmp.Or(o.GetMetadata().GetNamespace(), "-")), plain(o.GetKind()),
			{o.GetMetadata().GetName(), bold}, plain(o.GetReason()),
		}
	}
	p.table([]string{"NAMESPACE", "KIND", "NAME", "WHY"}, rows)
}

// Suggest adds a command with its purpose.
func (p *Page) Suggest(purpose, command string) {
	p.gap()
	p.line("", plain(purpose))
	p.command("  ", command)
}
