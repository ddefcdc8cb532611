package render

import (
	"encoding/xml"
	"fmt"
	"io"
	"strconv"
	"time"

	v1 "teardown.dev/teardown/gen/teardown/v1"
)

// testResult is how an object is reported as a JUnit test case.
type testResult int

const (
	passed testResult = iota
	failed
	skipped
)

func testResultOf(r *v1.Resource) testResult {
	state := r.GetState()
	switch {
	case state == v1.Resource_SKIPPED, state == v1.Resource_PENDING, state == v1.Resource_DELETING:
		return skipped
	case isProblem(state):
		return failed
	default:
		return passed
	}
}

type testCase struct {
	XMLName xml.Name  `xml:"testcase"`
	Class   string    `xml:"classname,attr"`
	Name    string    `xml:"name,attr"`
	Time    string    `xml:"time,attr"`
	Failure *testNote `xml:"failure"`
	Skipped *testNote `xml:"skipped"`
	Output  string    `xml:"system-out,omitempty"`
}

type testNote struct {
	Type    string `xml:"type,attr,omitempty"`
	Message string `xml:"message,attr"`
	Detail  string `xml:",chardata"`
}

// JUnit writes a job as a test suite: one case for each object, and one for the
// job itself, which can fail with no object to blame.
func JUnit(w io.Writer, o *Outcome, resources Resources, style Style, now time.Time) error {
	job := o.Job
	summary := NewPage(style)
	summary.Summary(o, now)
	jobCase := testCase{Class: "teardown", Name: "job", Time: seconds(elapsed(job, now))}
	failures, skips := o.failures, o.skipped
	switch {
	case o.KeptFailure() != "":
		failures++
		jobCase.Failure = &testNote{v1.Resource_KEPT.String(), o.KeptFailure(), summary.String()}
	case job.GetState() == v1.Job_SUCCEEDED:
		jobCase.Output = summary.String()
	case job.GetDone():
		failures++
		jobCase.Failure = &testNote{job.GetState().String(), Clean(job.GetMessage()), summary.String()}
	default:
		skips++
		jobCase.Skipped = &testNote{Message: "the job has not finished"}
	}

	attr := func(name, value string) xml.Attr { return xml.Attr{Name: xml.Name{Local: name}, Value: value} }
	totals := []xml.Attr{
		attr("name", Clean("teardown "+job.GetDescription())),
		attr("tests", strconv.Itoa(o.objects+1)),
		attr("failures", strconv.Itoa(failures)),
		attr("errors", "0"),
		attr("skipped", strconv.Itoa(skips)),
		attr("time", jobCase.Time),
	}
	suites := xml.StartElement{Name: xml.Name{Local: "testsuites"}, Attr: totals}
	suite := xml.StartElement{Name: xml.Name{Local: "testsuite"}, Attr: totals}

	if _, err := io.WriteString(w, xml.Header); err != nil {
		return err
	}
	encoder := xml.NewEncoder(w)
	encoder.Indent("", "  ")
	if err := encodeTokens(encoder, suites, suite); err != nil {
		return err
	}
	if err := encoder.Encode(jobCase); err != nil {
		return err
	}
	for r, err := range resources {
		if err != nil {
			return err
		}
		if err := encoder.Encode(caseOf(r, style)); err != nil {
			return err
		}
	}
	if err := encodeTokens(encoder, suite.End(), suites.End(), xml.CharData("\n")); err != nil {
		return err
	}
	return encoder.Close()
}

func encodeTokens(encoder *xml.Encoder, tokens ...xml.Token) error {
	for _, token := range tokens {
		if err := encoder.EncodeToken(token); err != nil {
			return err
		}
	}
	return nil
}

func caseOf(r *v1.Resource, style Style) testCase {
	c := testCase{Class: Clean(r.GetKind()), Name: Clean(path(r)), Time: seconds(0)}
	if r.GetStartTime() != nil && r.GetEndTime() != nil {
		c.Time = seconds(r.GetEndTime().AsTime().Sub(r.GetStartTime().AsTime()))
	}
	message := Clean(r.GetState().String() + withPrefix(": ", r.GetReason()))
	switch testResultOf(r) {
	case failed:
		detail := NewPage(style)
		detail.blockers("", r.GetBlockers())
		c.Failure = &testNote{r.GetState().String(), message, detail.String()}
	case skipped:
		c.Skipped = &testNote{Message: message}
	case passed:
		if r.GetState() != v1.Resource_DELETED || r.GetReason() != "" {
			c.Output = message
		}
	}
	return c
}

func seconds(d time.Duration) string { return fmt.Sprintf("%.3f", d.Seconds()) }
