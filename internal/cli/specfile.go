package cli

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/spec"
)

// jsonPosition matches the position in a protojson error. It refers to the JSON that the YAML
// was converted to, so it would mislead the user.
var jsonPosition = regexp.MustCompile(`^proto:[\s\p{Zs}]*(syntax error )?(\(line \d+:\d+\): )?`)

// These match where the libraries quote their input, which may be a Secret's manifest.
var (
	misplacedText = regexp.MustCompile(`(?s)^unexpected token ".*`)
	quotedYAML    = regexp.MustCompile("(?s)( `.*|: map\\[.*|: \\[\\].*| of type: .*)")
)

// parseSpec reads a Spec strictly: a misspelt or repeated "keep" must not be ignored.
func parseSpec(source, text string) (*v1.Spec, error) {
	data := []byte(text)
	if !json.Valid(data) {
		var err error
		data, err = onlyDocument(text)
		if err != nil {
			return nil, badInput("%s: %s", source, quotedYAML.ReplaceAllString(err.Error(), ""))
		}
	}
	spec := &v1.Spec{}
	if err := protojson.Unmarshal(data, spec); err != nil {
		message := jsonPosition.ReplaceAllString(err.Error(), "")
		message = misplacedText.ReplaceAllString(message,
			"there is text where a mapping or a list belongs, as in: targets: [{manifest: TEXT}]")
		if message == `unknown field "apiVersion"` && strings.Contains(text, "metadata") {
			message += "; for a manifest, use -f"
		}
		return nil, badInput("%s: %s", source, message)
	}
	return spec, nil
}

// onlyDocument converts YAML to JSON. The library would ignore a second
// document, and expand aliases without limit.
func onlyDocument(text string) ([]byte, error) {
	count, err := spec.CountYAML(text)
	if err != nil {
		return nil, err
	}
	if count > 1 {
		return nil, errors.New("a spec is one document, but there are several")
	}
	documents := utilyaml.NewYAMLReader(bufio.NewReader(strings.NewReader(text)))
	for {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return nil, errors.New("it is empty")
		}
		if err != nil {
			return nil, err
		}
		if data, err := yaml.YAMLToJSONStrict(document); err != nil || string(data) != "null" {
			return data, err
		}
	}
}
