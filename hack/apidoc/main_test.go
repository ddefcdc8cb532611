package main

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	v1 "teardown.dev/teardown/gen/teardown/v1"
)

func TestThePageCoversTheAPI(t *testing.T) {
	text, err := render()
	require.NoError(t, err)
	page := string(text)

	methods := v1.File_teardown_v1_service_proto.Services().Get(0).Methods()
	for i := range methods.Len() {
		require.Contains(t, page, "\n### "+methods.Get(i).Name()+"\n")
	}
	enums := []map[int32]string{
		v1.Resource_State_name, v1.Refusal_Reason_name, v1.Blocker_Type_name, v1.Warning_Type_name,
	}
	for _, names := range enums {
		for number, name := range names {
			require.True(t, number == 0 || strings.Contains(page, "| `"+name+"` | "), "%s has no row", name)
		}
	}
	anchors := strings.ToLower(strings.ReplaceAll(page, ".", ""))
	for _, link := range regexp.MustCompile(`\]\(#(\w+)\)`).FindAllStringSubmatch(page, -1) {
		require.True(t, strings.Contains(anchors, "\n### "+link[1]+"\n"), "nothing is at #%s", link[1])
	}
}
