package cli

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

func TestNoPartOfASpecIsPassedOver(t *testing.T) {
	const keep = "rules: [{keep: true}]\n"
	for _, text := range []string{
		"namespace: a\n---\n" + keep,
		"namespace: a\n...\n" + keep,
		"{namespace: a}\n" + keep,
		"  namespace: a\n" + keep,
		`{"namespace":"a"}{"rules":[{"keep":true}]}`,
		"namespace: a\r---\r" + keep,
		keep + "rules: []\n",
		strings.Replace(keep, "keep", "kep", 1),
	} {
		_, err := parseSpec("spec.yaml", text)
		require.ErrorContains(t, err, "spec.yaml: ", text)
	}
}

func FuzzSpecFile(f *testing.F) {
	f.Add([]byte("namespace: a\ntargets: [{object: {kind: cm, name: b}}]\nrules:\n- &r {keep: true}\n- *r\n"))
	f.Add([]byte("\xff\xfe{\x00}\x00"))
	f.Add([]byte(`{"timeout":"1m","allow":["IN_USE"]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		text, err := decodeText("spec", data)
		if err != nil {
			return
		}
		spec, err := parseSpec("spec", text)
		if err != nil {
			return
		}
		again, err := parseSpec("spec", protojson.Format(spec))
		require.NoError(t, err)
		require.True(t, proto.Equal(spec, again))
	})
}
