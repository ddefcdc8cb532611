package spec

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/sync/semaphore"
)

// YAML is read as a tree, of which only an object's identity is taken. To
// convert it to JSON whole, as kubectl does, would expand every alias first,
// and would ignore whatever follows a document's first value.

const (
	// maxEntries bounds one document's tree, which takes up to 500 bytes for each.
	maxEntries = 2_000_000
	// maxAliasBytes bounds what all the aliases of a request stand for.
	maxAliasBytes = 32 << 20
	// nodeBytes is the size counted for a value besides its text.
	nodeBytes = 16
)

// parseSlots bounds the entries being parsed at once, by all requests.
var parseSlots = semaphore.NewWeighted(maxEntries)

// CountYAML returns how many documents a text holds that are not empty. It
// refuses one that would be too costly to convert.
func CountYAML(text string) (count int, err error) {
	err = readYAML(chunk{text: []byte(text)}, &limitUsage{}, func(*yaml.Node) error {
		count++
		return nil
	})
	return count, err
}

// readYAML calls visit with each document that is not empty.
func readYAML(c chunk, usage *limitUsage, visit func(*yaml.Node) error) error {
	var entries int64
	for _, opener := range []string{"\n", ",", "[", "{", "- ", "? "} {
		entries += int64(bytes.Count(c.text, []byte(opener)))
	}
	if entries > maxEntries {
		return fmt.Errorf("it has more than %d lines and list entries: split it with ---, or give it as JSON", maxEntries)
	}
	if err := parseSlots.Acquire(context.Background(), entries); err != nil {
		return err
	}
	defer parseSlots.Release(entries)

	decoder := yaml.NewDecoder(bytes.NewReader(c.text))
	for {
		var root yaml.Node
		err := decoder.Decode(&root)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return c.describe(err)
		}
		if _, err := usage.expandedSize(&root, map[*yaml.Node]int64{}); err != nil {
			return err
		}
		if value := root.Content[0]; value.ShortTag() != "!!null" {
			if err := visit(value); err != nil {
				return err
			}
		}
	}
}

var yamlLine = regexp.MustCompile(`^line (\d+)`)

// describe rewords the parser's error, with the line in the whole manifest.
func (c chunk) describe(err error) error {
	message := strings.TrimPrefix(err.Error(), "yaml: ")
	switch {
	case strings.HasPrefix(message, "unknown anchor"):
		// The parser quotes it, and it may be a password that lacks its quotes.
		message = "an alias has no anchor: quote a value that starts with *"
	case bytes.Contains(c.text, []byte(":\u00a0")) || bytes.Contains(c.text, []byte("\n\u00a0")):
		message += ": the text has non-breaking spaces, as when copied from a web page"
	case bytes.HasPrefix(c.text, []byte("```")) || bytes.Contains(c.text, []byte("\n```")):
		message += ": remove the Markdown fence"
	case strings.HasSuffix(message, "<document start>"):
		message += ": a --- is missing, or the indentation is uneven"
	case strings.HasSuffix(message, "cannot start any token"):
		message += ": indent with spaces, and quote a value that starts with @, ` or %"
	}
	return errors.New(yamlLine.ReplaceAllStringFunc(message, func(words string) string {
		line, _ := strconv.Atoi(strings.TrimPrefix(words, "line ")) // The pattern admits only digits.
		return fmt.Sprint("line ", c.linesBefore+line)
	}))
}

// expandedSize returns the size of a value with its aliases expanded. It counts each alias
// against the request's limit.
func (u *limitUsage) expandedSize(n *yaml.Node, anchors map[*yaml.Node]int64) (int64, error) {
	if n.Kind == yaml.AliasNode {
		size, complete := anchors[n.Alias]
		if !complete {
			return 0, errors.New("an alias is inside its own anchor")
		}
		u.aliasBytes += size
		if u.aliasBytes > maxAliasBytes {
			return 0, fmt.Errorf("the YAML aliases expand to more than %d MiB in all", maxAliasBytes>>20)
		}
		return size, nil
	}
	size := int64(nodeBytes + len(n.Value))
	for _, child := range n.Content {
		childSize, err := u.expandedSize(child, anchors)
		if err != nil {
			return 0, err
		}
		size += childSize
	}
	if n.Anchor != "" {
		anchors[n] = size
	}
	return size, nil
}

func resolved(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

// pairs yields a mapping's keys and values, merges included, so that the last
// of each key is the one that kubectl would take.
func pairs(n *yaml.Node) iter.Seq2[string, *yaml.Node] {
	return func(yield func(string, *yaml.Node) bool) { yieldPairs(n, yield) }
}

func yieldPairs(n *yaml.Node, yield func(string, *yaml.Node) bool) bool {
	if n.Kind != yaml.MappingNode {
		return true
	}
	for pair := range slices.Chunk(n.Content, 2) {
		key, value := resolved(pair[0]), resolved(pair[1])
		merged := []*yaml.Node{value}
		switch {
		case key.ShortTag() != "!!merge":
			merged = nil
			if !yield(key.Value, value) {
				return false
			}
		case value.Kind == yaml.SequenceNode:
			merged = value.Content
		}
		for _, source := range slices.Backward(merged) {
			if !yieldPairs(resolved(source), yield) {
				return false
			}
		}
	}
	return true
}

// identityJSON gives the fields of a document that flatten reads.
func identityJSON(n *yaml.Node) (json.RawMessage, error) {
	fields, err := identity(n, 0)
	if err != nil {
		return nil, err
	}
	return json.Marshal(fields)
}

func identity(n *yaml.Node, depth int) (any, error) {
	if n.Kind != yaml.MappingNode || depth > maxListDepth {
		return false, nil
	}
	fields := map[string]any{}
	for key, value := range pairs(n) {
		switch {
		case key == "apiVersion" || key == "kind":
			fields[key] = scalar(value)
		case key == "metadata":
			fields[key] = metadata(value)
		case key == "items" && value.Kind == yaml.SequenceNode:
			items := make([]any, len(value.Content))
			for i, item := range value.Content {
				var err error
				items[i], err = identity(resolved(item), depth+1)
				if err != nil {
					return nil, err
				}
			}
			fields[key] = items
		case key == "items":
			fields[key] = scalar(value)
		}
	}
	// YAML lets the last of two keys win, so one object would silently be missed.
	if hasDuplicateKey(n, "kind") && hasDuplicateKey(n, "metadata") {
		return nil, errors.New("two objects run together: a --- or a list's - is missing between them")
	}
	return fields, nil
}

func hasDuplicateKey(mapping *yaml.Node, key string) bool {
	var count int
	for pair := range slices.Chunk(mapping.Content, 2) {
		if pair[0].Value == key {
			count++
		}
	}
	return count > 1
}

func metadata(n *yaml.Node) any {
	if n.Kind != yaml.MappingNode {
		return scalar(n)
	}
	fields := map[string]any{}
	for key, value := range pairs(n) {
		isTags := key == "labels" || key == "annotations"
		switch {
		case isTags && value.Kind == yaml.MappingNode:
			// A second block adds to the first, which may hold a keep marker.
			tags, ok := fields[key].(map[string]any)
			if !ok {
				tags = map[string]any{}
				fields[key] = tags
			}
			for name, tag := range pairs(value) {
				tags[name] = tagValue(tag)
			}
		case isTags && scalar(value) == nil:
			// An empty block must not replace an earlier one.
		case isTags || key == "name" || key == "namespace":
			fields[key] = scalar(value)
		}
	}
	return fields
}

// scalar returns a value as it was written, nil for none, or false for what is not text.
func scalar(n *yaml.Node) any {
	tag := n.ShortTag()
	switch {
	case n.Kind != yaml.ScalarNode || tag == "!!binary":
		return false
	case tag == "!!null":
		return nil
	}
	return n.Value
}

// tagValue reads an unquoted yes or True as kubectl does.
func tagValue(n *yaml.Node) any {
	var boolean bool
	isUnquoted := n.Kind == yaml.ScalarNode && n.Style == 0
	mayBeBool := isUnquoted && len(n.Value) <= len("false") && scalar(n) != nil
	if mayBeBool && n.Decode(&boolean) == nil {
		return boolean
	}
	return scalar(n)
}
