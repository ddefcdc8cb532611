package kube

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"
)

func failure(code int32, message string) error {
	causes := []metav1.StatusCause{{Field: "data", Message: message}}
	status := metav1.Status{Code: code, Message: message, Details: &metav1.StatusDetails{Causes: causes}}
	return &apierrors.StatusError{ErrStatus: status}
}

func TestErrorsLoseTheValuesOfTheBody(t *testing.T) {
	const webhook = `admission webhook "guard.example.com" denied the request: `
	const forbidden = `secrets "db" is forbidden: User "ci" cannot patch resource "secrets"`
	for name, c := range map[string]struct {
		value         string
		code          int32
		message, want string
	}{
		"a number": {
			`918273645`, 500,
			"password: expected string, got {Value:918273645}", "password: expected string, got {Value:***}",
		},
		"a reformatted one":   {`918273645`, 500, "got 9.18273645e+08", "got 9.***+08"},
		"an escaped value":    {`"one\ntwo"`, 422, `Invalid value: "one\ntwo"`, `Invalid value: "***\n***"`},
		"a shortened one":     {`"correcthorse"`, 422, `"correcth..." is too long`, `"***..." is too long`},
		"punctuation":         {`"!@#$%"`, 422, `"!@#$%" is weak`, `"***" is weak`},
		"an encoded value":    {`"hunter22"`, 422, "aHVudGVyMjI= is weak", "*** is weak"},
		"a decoded one":       {`"aHVudGVyMjI="`, 422, "hunter22 is weak", "*** is weak"},
		"the object's name":   {`"db"`, 422, `Secret "db" is invalid`, `Secret "db" is invalid`},
		"a webhook's name":    {`"the guard denied"`, 404, webhook + "denied", webhook + "***"},
		"the authorizer's no": {`"ci cannot"`, http.StatusForbidden, forbidden, forbidden},
	} {
		t.Run(name, func(t *testing.T) {
			body := `{"kind": "Secret", "metadata": {"name": "db"}, "data": {"password": ` + c.value + `}}`
			original := failure(c.code, c.message)

			got := redact(original, []byte(body))

			require.EqualError(t, got, c.want)
			require.Equal(t, Classify(original), Classify(got))
		})
	}
}

func TestNoQuotedValueSurvives(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		core := rapid.StringMatching(`[B-Z][a-z0-9]{7,20}`).Draw(t, "core")
		value := rapid.StringN(0, 5, -1).Draw(t, "before") + core + rapid.StringN(0, 5, -1).Draw(t, "after")
		stored := rapid.SampledFrom([]string{value, base64.StdEncoding.EncodeToString([]byte(value))}).Draw(t, "stored")
		body, err := json.Marshal(map[string]any{"spec": []any{map[string]string{"key": stored}}})
		require.NoError(t, err)
		format := rapid.SampledFrom([]string{"bad: %s", "bad: %q", "bad: %+q", "bad: %#v"}).Draw(t, "format")

		got := redact(failure(http.StatusUnprocessableEntity, fmt.Sprintf(format, value)), body)

		status, _ := errors.AsType[*apierrors.StatusError](got)
		require.NotContains(t, status.ErrStatus.String(), core)
	})
}
