package kube

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"regexp"
	"slices"
	"strings"
	"unicode"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	redacted = "***"
	// longestMessage bounds the work of redacting, and is more than is ever shown.
	longestMessage = 4096
	// A word this long is hidden even if it is only a part of a value.
	shortestPart = 4
)

var (
	// denialPrefix matches the start of a message that says who turned a request down. It quotes no body.
	denialPrefix = regexp.MustCompile(`^(?:admission webhook "[^"]+" denied the request` +
		`|Internal error occurred: failed calling webhook "[^"]+"` +
		`|\S+ "[^"]*" is forbidden: ValidatingAdmissionPolicy '[^']+'(?: with binding '[^']+')? denied request)`)
	// messageWord matches a word, or an escape such as \n, which would otherwise join the word after it.
	messageWord = regexp.MustCompile(`\\(?:U[0-9a-fA-F]{8}|u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|[a-z])|[\pL\pN]+`)
)

// redact hides the values of a request's body in the API server's error, which may
// quote them: a hook holds Helm values and passwords. Field names stay. Values are
// matched word by word, since a message may escape, shorten or reformat them.
func redact(err error, body []byte) error {
	var failure apierrors.APIStatus
	// The authorizer never sees the body.
	if !errors.As(err, &failure) || Classify(err) == Forbidden {
		return err
	}
	status := failure.Status()
	status.Message = valuesOf(body).hideIn(status.Message)
	if status.Details != nil {
		details := *status.Details
		details.Causes = slices.Clone(details.Causes)
		for i, cause := range details.Causes {
			details.Causes[i] = metav1.StatusCause{Type: cause.Type, Field: cause.Field}
		}
		status.Details = &details
	}
	return &apierrors.StatusError{ErrStatus: status}
}

// bodyValues is the text in a request's body.
type bodyValues struct {
	values []string
	// secretWords are the words of the values, and publicWords those of field names and of the object's own name.
	secretWords, publicWords map[string]bool
	hasNumbers               bool
}

func valuesOf(body []byte) *bodyValues {
	v := &bodyValues{secretWords: map[string]bool{}, publicWords: map[string]bool{}}
	// A JSON patch is a list, and holds only paths and UIDs.
	var fields map[string]any
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.UseNumber()
	if decoder.Decode(&fields) == nil {
		v.collect("", fields)
	}
	return v
}

// publicFields name the object, which the job does anyway.
var publicFields = []string{".apiVersion", ".kind", ".metadata.name", ".metadata.namespace", ".metadata.finalizers"}

func (v *bodyValues) collect(path string, value any) {
	switch value := value.(type) {
	case map[string]any:
		for name, field := range value {
			addWords(v.publicWords, name)
			v.collect(path+"."+name, field)
		}
	case []any:
		for _, item := range value {
			v.collect(path, item)
		}
	case json.Number:
		v.hasNumbers = true
		v.add(value.String())
	case string:
		if slices.Contains(publicFields, path) {
			addWords(v.publicWords, value)
			return
		}
		// The API server turns a Secret's stringData into data, and a webhook may turn it back.
		v.add(value)
		v.add(base64.StdEncoding.EncodeToString([]byte(value)))
		decoded, err := base64.StdEncoding.DecodeString(value)
		if err == nil {
			v.add(string(decoded))
		}
	}
}

func (v *bodyValues) add(value string) {
	v.values = append(v.values, value)
	addWords(v.secretWords, value)
}

func addWords(words map[string]bool, text string) {
	for word := range strings.FieldsFuncSeq(text, isSeparator) {
		words[word] = true
	}
}

func isSeparator(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsNumber(r) }

func (v *bodyValues) hideIn(message string) string {
	start := denialPrefix.FindString(message)
	rest := message[len(start):min(len(message), len(start)+longestMessage)]
	for _, value := range v.values {
		// Matching by words would leave a value's punctuation, which may be all of it.
		if len(value) >= shortestPart && strings.ContainsFunc(value, isSeparator) {
			rest = strings.ReplaceAll(rest, value, redacted)
		}
	}
	return start + messageWord.ReplaceAllStringFunc(rest, func(word string) string {
		if v.hides(word) {
			return redacted
		}
		return word
	})
}

func (v *bodyValues) hides(word string) bool {
	switch {
	case v.publicWords[word]:
		return false
	case v.secretWords[word]:
		return true
	case len(word) < shortestPart:
		return false
	case v.hasNumbers && unicode.IsDigit(rune(word[0])):
		// A number may come back in another form, such as 9.18e+08.
		return true
	}
	return slices.ContainsFunc(v.values, func(value string) bool { return strings.Contains(value, word) })
}
