package service

import (
	"errors"
	"fmt"
	"strings"

	"buf.build/go/protovalidate"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

const maxViolations = 20

// validate applies the rules in the API's definition. Their messages describe
// the rule, and never repeat the value.
func validate(request proto.Message) error {
	if name := withUnknownField(request.ProtoReflect()); name != "" {
		return invalid("", fmt.Sprintf("a %s has a field that this server does not know: upgrade teardownd", name))
	}
	err := protovalidate.Validate(request)
	failed, ok := errors.AsType[*protovalidate.ValidationError](err)
	if !ok {
		return err
	}
	var bad badRequest
	for _, v := range failed.Violations[:min(len(failed.Violations), maxViolations)] {
		bad = append(bad, violation{jsonName(protovalidate.FieldPathString(v.Proto.GetField())), v.Proto.GetMessage()})
	}
	return bad
}

// withUnknownField names a message that has a field from a newer client.
// Ignoring such a field could delete what it was meant to keep.
func withUnknownField(message protoreflect.Message) protoreflect.Name {
	if len(message.GetUnknown()) > 0 {
		return message.Descriptor().Name()
	}
	var found protoreflect.Name
	message.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch {
		case field.Message() == nil, field.IsMap():
			return true
		case field.IsList():
			for i := 0; i < value.List().Len() && found == ""; i++ {
				found = withUnknownField(value.List().Get(i).Message())
			}
		default:
			found = withUnknownField(value.Message())
		}
		return found == ""
	})
	return found
}

// jsonName spells a field's path as JSON does: spec.max_objects is spec.maxObjects.
func jsonName(path string) string {
	words := strings.Split(path, "_")
	for i, word := range words {
		if i > 0 && word != "" {
			words[i] = strings.ToUpper(word[:1]) + word[1:]
		}
	}
	return strings.Join(words, "")
}
