package diagnose

import (
	"regexp"
	"slices"
	"strings"

	v1 "teardown.dev/teardown/gen/teardown/v1"
)

// Reason gives blockers as one line, each followed to its root cause.
func Reason(blockers []*v1.Blocker) string {
	var lines []string
	for _, b := range blockers[:min(len(blockers), maxPerBlocker)] {
		lines = append(lines, chain(b))
	}
	return strings.Join(lines, "; ")
}

func chain(b *v1.Blocker) string {
	text := line(b)
	for i, cause := range b.GetCauses() {
		if i == 0 {
			text += " → " + chain(cause)
		} else if cause.GetType() == v1.Blocker_CONTROLLER_REPORTS {
			// Whatever else is wrong, the controller's own words are worth the room.
			text += ", and " + line(cause)
		}
	}
	return text
}

// denial is what precedes the words of a webhook or policy itself.
var denial = regexp.MustCompile(`(?s)^.*?denied (?:the )?request:? ?`)

// line returns a blocker's summary, with a note if it is a guess, or with the message of a denial.
func line(b *v1.Blocker) string {
	denied := b.GetType() == v1.Blocker_WEBHOOK_DENIED || b.GetType() == v1.Blocker_ADMISSION_POLICY
	switch {
	case b.GetGuess():
		return b.GetSummary() + " (a guess)"
	case denied && len(b.GetEvidence()) > 0:
		return b.GetSummary() + ": " + denial.ReplaceAllString(b.GetEvidence()[0], "")
	}
	return b.GetSummary()
}

// Cause is equal for the blockers of objects that are stuck for one reason. It
// leaves out what differs from one object, or one attempt, to the next.
func Cause(name string, blockers []*v1.Blocker) string {
	var key strings.Builder
	for _, b := range blockers {
		text := line(b)
		about := name
		holder := []v1.Blocker_Type{
			v1.Blocker_CONTENTS, v1.Blocker_FOREGROUND_DELETION, v1.Blocker_CLAIM_IN_USE, v1.Blocker_VOLUME,
		}
		blockerType := b.GetType()
		switch {
		case slices.Contains(holder, blockerType) && b.GetObject() != nil && len(b.GetCauses()) > 0:
			text = b.GetObject().GetKind()
			about = b.GetObject().GetName()
		case blockerType == v1.Blocker_CONTROLLER_REPORTS:
			text = withoutSpecifics(text, name)
		case blockerType == v1.Blocker_WEBHOOK_DENIED, blockerType == v1.Blocker_ADMISSION_POLICY:
			text = b.GetSummary() + withoutSpecifics(text, name)
		}
		key.WriteString(text + "(" + Cause(about, b.GetCauses()) + ")")
	}
	return key.String()
}

// withoutSpecifics drops from a message an object's name, and words with digits, such as times and request IDs.
func withoutSpecifics(text, name string) string {
	words := strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(" \t\n\"'/:,;=()[]", r) })
	return strings.Join(slices.DeleteFunc(words, func(word string) bool {
		return strings.TrimSuffix(word, ".") == name || strings.ContainsAny(word, "0123456789")
	}), " ")
}
