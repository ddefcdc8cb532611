package render

import (
	"fmt"
	"strings"
	"time"

	v1 "teardown.dev/teardown/gen/teardown/v1"
)

// Markdown gives a job's summary for a pull request or a pipeline's summary page.
// Text from the cluster appears only as code, where it can be neither markup nor
// a link nor a mention.
func Markdown(o *Outcome, style Style, now time.Time) string {
	job := o.Job
	var b strings.Builder
	fmt.Fprintf(&b, "## teardown: %s\n\n%s (%s).\n\n", job.GetState(), o.resultText(), formatDuration(elapsed(job, now)))
	if o.KeptFailure() != "" {
		fmt.Fprintf(&b, "**The command failed:** %s.\n\n", o.KeptFailure())
	}
	for _, row := range [][2]string{
		{"Job", job.GetId()}, {"Targets", job.GetDescription()},
		{"Cluster", job.GetCluster().GetServer()}, {"User", job.GetCreator()}, {"Message", job.GetMessage()},
	} {
		if row[1] != "" {
			fmt.Fprintf(&b, "- %s: %s\n", row[0], inlineCode(row[1]))
		}
	}

	details := NewPage(style)
	details.warnings(job.GetWarnings())
	details.Summary(o, now)
	open := " open"
	remarks := len(job.GetWarnings()) + len(job.GetLeftovers()) + len(o.forced.list)
	if job.GetState() == v1.Job_SUCCEEDED && remarks == 0 && o.KeptFailure() == "" {
		open = ""
	}
	fence := backticks(details.String(), 3)
	fmt.Fprintf(&b, "\n<details%s><summary>What went, and what stayed</summary>\n\n%stext\n%s%s\n\n</details>\n",
		open, fence, details, fence)
	return b.String()
}

func inlineCode(text string) string {
	text = Clean(text)
	fence := backticks(text, 1)
	if len(fence) > 1 {
		text = " " + text + " "
	}
	return fence + text + fence
}

// backticks returns a fence that is longer than any run of backticks in text.
func backticks(text string, least int) string {
	longest, run := 0, 0
	for _, r := range text {
		run++
		if r != '`' {
			run = 0
		}
		longest = max(longest, run)
	}
	return strings.Repeat("`", max(least, longest+1))
}
