// Command apidoc writes the API's reference page from its OpenAPI document.
package main

import (
	"bytes"
	_ "embed"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"path"
	"regexp"
	"strings"
	"text/template"

	"teardown.dev/teardown/gen/openapi"
)

//go:embed page.md.tmpl
var page string

type document struct {
	Paths       ordered[ordered[operation]]
	Definitions ordered[schema]
}

type operation struct {
	OperationID, Summary string
	Parameters           []parameter
	Responses            map[string]struct{ Schema schema }
}

// A parameter has a Schema if it is the body, and otherwise is one.
type parameter struct {
	schema
	Name, In string
	Schema   *schema
}

type schema struct {
	Ref                       string `json:"$ref"`
	Type, Format, Description string
	Items                     *schema
	// AdditionalProperties is a schema, or a boolean.
	AdditionalProperties any
	Properties           ordered[schema]
}

// ordered is a JSON object that keeps its order, which is that of the proto files.
type ordered[T any] []member[T]

type member[T any] struct {
	Name  string
	Value T
}

func (o *ordered[T]) UnmarshalJSON(data []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	if _, err := decoder.Token(); err != nil {
		return err
	}
	for decoder.More() {
		name, err := decoder.Token()
		if err != nil {
			return err
		}
		m := member[T]{Name: fmt.Sprint(name)}
		if err := decoder.Decode(&m.Value); err != nil {
			return err
		}
		*o = append(*o, m)
	}
	return nil
}

// Label names the type, with a link if the page defines it.
func (s schema) Label() string {
	values, _ := s.AdditionalProperties.(map[string]any)
	switch {
	case s.Ref != "":
		name := path.Base(s.Ref)
		return fmt.Sprintf("[%s](#%s)", name, strings.ToLower(strings.ReplaceAll(name, ".", "")))
	case s.Items != nil:
		return "list of " + s.Items.Label()
	case values["type"] != nil:
		return fmt.Sprint("map of ", values["type"])
	case s.Type == "string" && s.Format != "":
		return "string (" + s.Format + ")"
	default:
		return s.Type
	}
}

// The generator appends an enum's values to its description, as " - NAME: text".
var enumValue = regexp.MustCompile(`(?m)^ - ([A-Z_]+): `)

// Text is the description, without an enum's values.
func (s schema) Text() string { return oneLine(enumValue.Split(s.Description, 2)[0]) }

// Values are an enum's values, with their descriptions.
func (s schema) Values() (values ordered[string]) {
	texts := enumValue.Split(s.Description, -1)[1:]
	for i, match := range enumValue.FindAllStringSubmatch(s.Description, -1) {
		values = append(values, member[string]{match[1], oneLine(texts[i])})
	}
	return values
}

func oneLine(text string) string {
	return strings.ReplaceAll(strings.Join(strings.Fields(text), " "), "|", `\|`)
}

func render() ([]byte, error) {
	var api document
	if err := json.Unmarshal(openapi.Document, &api); err != nil {
		return nil, fmt.Errorf("reading the OpenAPI document: %w", err)
	}
	functions := template.FuncMap{"upper": strings.ToUpper, "lower": strings.ToLower, "oneLine": oneLine}
	var out bytes.Buffer
	err := template.Must(template.New("page").Funcs(functions).Parse(page)).Execute(&out, api)
	return out.Bytes(), err
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: apidoc FILE")
	}
	text, err := render()
	if err == nil {
		err = os.WriteFile(os.Args[1], text, 0o644)
	}
	if err != nil {
		log.Fatal(err)
	}
}
