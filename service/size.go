package service

import (
	"context"
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/emptypb"
)

const (
	// maxListItems bounds what a request decodes to: an empty item takes two bytes
	// to send, and a hundred to hold. It allows a target for each object of the largest job.
	maxListItems = 300_000
	// delimitersPerItem is the braces and commas of a target with all its fields.
	delimitersPerItem = 8
)

var errTooManyItems = fmt.Errorf("%w than %d targets and other items: split it into several jobs",
	errTooLarge, maxListItems)

// decodeBounded decodes a gRPC request, after checking that the result will not be too large.
func decodeBounded(ctx context.Context, receive func(any) error, request proto.Message) error {
	// An empty message keeps all that it is given as unknown fields.
	var raw emptypb.Empty
	if err := receive(&raw); err != nil {
		return err
	}
	data := raw.ProtoReflect().GetUnknown()
	switch {
	case isAnonymous(ctx) && len(data) > maxAnonymousBytes:
		return errTooLargeUnnamed
	case countListItems(data, request.ProtoReflect().Descriptor()) > maxListItems:
		return errTooManyItems
	}
	if err := proto.Unmarshal(data, request); err != nil {
		return invalid("", err.Error())
	}
	return nil
}

// countListItems counts the items of every list in an encoded message, as far as it is well formed.
func countListItems(data []byte, message protoreflect.MessageDescriptor) (count int) {
	for len(data) > 0 && count <= maxListItems {
		number, wireType, size := protowire.ConsumeField(data)
		if size < 0 {
			break
		}
		var content []byte
		if wireType == protowire.BytesType {
			_, _, tag := protowire.ConsumeTag(data)
			content, _ = protowire.ConsumeBytes(data[tag:])
		}
		data = data[size:]
		field := message.Fields().ByNumber(number)
		switch {
		case field == nil:
			continue
		case field.IsPacked():
			count += len(content)
		case field.Message() != nil:
			count += countListItems(content, field.Message())
		}
		if field.Cardinality() == protoreflect.Repeated {
			count++
		}
	}
	return count
}

// countJSONDelimiters counts the commas and opening braces outside strings.
func countJSONDelimiters(data []byte) (count int) {
	quoted := false
	for i := 0; i < len(data); i++ {
		c := data[i]
		switch {
		case c == '"':
			quoted = !quoted
		case quoted && c == '\\':
			i++
		case !quoted && (c == ',' || c == '{'):
			count++
		}
	}
	return count
}
