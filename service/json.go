package service

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	v1 "teardown.dev/teardown/gen/teardown/v1"
)

const jsonType = "application/json"

// jsonLine encodes a message on one line. Zero values are written, so that a
// script can test `.done` and `.counts.failed`.
func jsonLine(message proto.Message) ([]byte, error) {
	data, err := protojson.MarshalOptions{EmitDefaultValues: true}.Marshal(message)
	return append(data, '\n'), err
}

// jsonCodec is the gateway's JSON, but strict about what it reads.
type jsonCodec struct {
	runtime.JSONPb
}

// Marshal implements runtime.Marshaler.
func (c *jsonCodec) Marshal(value any) ([]byte, error) {
	if message, ok := value.(proto.Message); ok {
		return jsonLine(message)
	}
	return c.JSONPb.Marshal(value)
}

// NewDecoder implements runtime.Marshaler, for a body that readBody returned.
func (c *jsonCodec) NewDecoder(r io.Reader) runtime.Decoder {
	return runtime.DecoderFunc(func(into any) error {
		read, ok := r.(*body)
		if !ok {
			return errors.New("the request's body was not read")
		}
		read.decodeErr = read.decode(into)
		return read.decodeErr
	})
}

// body is a request's body that has been read whole.
type body struct {
	io.ReadCloser
	data      []byte
	decodeErr error
}

func readBody(w http.ResponseWriter, r *http.Request) (*body, error) {
	if r.ContentLength > MaxRequestBytes {
		return nil, errTooLargeForAny
	}
	read := &body{ReadCloser: http.NoBody}
	if r.ContentLength == 0 {
		return read, nil
	}
	var err error
	read.data, err = io.ReadAll(http.MaxBytesReader(w, r.Body, MaxRequestBytes))
	if over, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, tooLargeError(over.Limit)
	}
	if err != nil {
		return nil, invalid("", fmt.Sprintf("reading the body: %v", err))
	}
	if countJSONDelimiters(read.data) > delimitersPerItem*maxListItems {
		return nil, errTooManyItems
	}
	return read, nil
}

func (b *body) decode(into any) error {
	data := bytes.TrimPrefix(b.data, []byte("\uFEFF"))
	b.data = nil
	if len(bytes.TrimSpace(data)) == 0 {
		return nil
	}
	if spec, ok := into.(**v1.Spec); ok {
		*spec = &v1.Spec{}
		into = *spec
	}
	message, ok := into.(proto.Message)
	if !ok {
		return fmt.Errorf("a body cannot be a %T", into)
	}
	if err := protojson.Unmarshal(data, message); err != nil {
		return describeJSONError(err)
	}
	return nil
}

var (
	jsonPosition = regexp.MustCompile(`\(line (\d+):(\d+)\): `)
	jsonProblems = []struct {
		pattern *regexp.Regexp
		problem string
	}{
		{regexp.MustCompile(`^unknown field "([\w./-]{1,64})"$`), "unknown field"},
		{regexp.MustCompile(`^unknown field ()`), "unknown field"},
		{regexp.MustCompile(`^duplicate field "(\w+)"$`), "duplicate field"},
		{regexp.MustCompile(`^invalid value for \w+ field (\w+):`), "not a value that this field takes"},
		{regexp.MustCompile(`^error parsing "(\w+)", oneof `), "a second kind in one target"},
	}
)

// describeJSONError keeps only the field and position of protojson's error. The
// rest quotes the input, which may be a Secret's manifest.
func describeJSONError(err error) error {
	text := err.Error()
	at := jsonPosition.FindStringSubmatchIndex(text)
	if at == nil {
		return invalid("", "the body is not complete JSON")
	}
	where := fmt.Sprintf(", at line %s, column %s", text[at[2]:at[3]], text[at[4]:at[5]])
	for _, known := range jsonProblems {
		if match := known.pattern.FindStringSubmatch(text[at[1]:]); match != nil {
			return invalid(match[1], known.problem+where)
		}
	}
	return invalid("", "the body is not JSON of the shape in /openapi.json"+where)
}
