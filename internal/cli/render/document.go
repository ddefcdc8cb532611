package render

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"iter"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"sigs.k8s.io/yaml"

	v1 "teardown.dev/teardown/gen/teardown/v1"
)

// Resources yields a job's objects, fetching them as it goes.
type Resources = iter.Seq2[*v1.Resource, error]

// compactJSON gives the REST API's JSON. It may be read on a terminal, so it also
// escapes the control characters that JSON allows raw.
func compactJSON(m proto.Message) ([]byte, error) {
	data, err := protojson.MarshalOptions{EmitDefaultValues: true}.Marshal(m)
	if err != nil {
		return nil, fmt.Errorf("encoding the output: %w", err)
	}
	// protojson varies its spacing on purpose.
	var compact bytes.Buffer
	if err := json.Compact(&compact, data); err != nil {
		return nil, fmt.Errorf("encoding the output: %w", err)
	}
	if !bytes.ContainsFunc(compact.Bytes(), isControl) {
		return compact.Bytes(), nil
	}
	var escaped []byte
	for _, r := range compact.String() {
		if isControl(r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, r)
		} else {
			escaped = append(escaped, string(r)...)
		}
	}
	return escaped, nil
}

func indentedJSON(m proto.Message, prefix string) ([]byte, error) {
	data, err := compactJSON(m)
	if err != nil {
		return nil, err
	}
	var indented bytes.Buffer
	if err := json.Indent(&indented, data, prefix, "  "); err != nil {
		return nil, fmt.Errorf("encoding the output: %w", err)
	}
	return indented.Bytes(), nil
}

// JSONLine writes a message as one line of JSON.
func JSONLine(w io.Writer, m proto.Message) error {
	data, err := compactJSON(m)
	if err != nil {
		return err
	}
	_, err = w.Write(append(data, '\n'))
	return err
}

// JSON writes a message as one JSON document.
func JSON(w io.Writer, m proto.Message) error {
	data, err := indentedJSON(m, "")
	if err != nil {
		return err
	}
	_, err = w.Write(append(data, '\n'))
	return err
}

// YAML writes a message as one YAML document.
func YAML(w io.Writer, m proto.Message) error { return writeYAML(w, "%s", m) }

// writeYAML puts a message's JSON into frame, a format such as "[%s]", and writes the result as YAML.
func writeYAML(w io.Writer, frame string, m proto.Message) error {
	data, err := compactJSON(m)
	if err != nil {
		return err
	}
	data, err = yaml.JSONToYAML(fmt.Appendf(nil, frame, data))
	if err != nil {
		return fmt.Errorf("encoding the output: %w", err)
	}
	_, err = w.Write(data)
	return err
}

// JobJSON writes a job and its resources as one document, without holding them all.
func JobJSON(w io.Writer, job *v1.Job, resources Resources) error {
	head, err := indentedJSON(job, "")
	if err != nil {
		return err
	}
	out := bufio.NewWriter(w) // It keeps its first error for Flush.
	_, _ = fmt.Fprintf(out, "%s,\n  \"resources\": [", bytes.TrimSuffix(head, []byte("\n}")))
	separator := ""
	closing := "]"
	for r, err := range resources {
		if err != nil {
			return err
		}
		item, err := indentedJSON(r, "    ")
		if err != nil {
			return err
		}
		_, _ = fmt.Fprintf(out, "%s\n    %s", separator, item)
		separator = ","
		closing = "\n  ]"
	}
	_, _ = fmt.Fprintf(out, "%s\n}\n", closing)
	return out.Flush()
}

// JobYAML is JobJSON for YAML.
func JobYAML(w io.Writer, job *v1.Job, resources Resources) error {
	out := bufio.NewWriter(w) // It keeps its first error for Flush.
	if err := YAML(out, job); err != nil {
		return err
	}
	empty := true
	for r, err := range resources {
		if err != nil {
			return err
		}
		if empty {
			_, _ = fmt.Fprintln(out, "resources:")
			empty = false
		}
		if err := writeYAML(out, "[%s]", r); err != nil {
			return err
		}
	}
	if empty {
		_, _ = fmt.Fprintln(out, "resources: []")
	}
	return out.Flush()
}
