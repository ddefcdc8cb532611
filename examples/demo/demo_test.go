package main

import (
	"io"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"teardown.dev/teardown/test/testcluster"
	"teardown.dev/teardown/test/testserver"
)

func TestScenarios(t *testing.T) {
	bin := t.TempDir()
	require.NoError(t, testserver.Build(t.Context(), testserver.ClientPackage, filepath.Join(bin, "teardown")))
	require.NoError(t, testserver.Build(t.Context(), testserver.ServerPackage, filepath.Join(bin, "teardownd")))
	env, err := open(t.Context(), bin)
	require.NoError(t, err)
	t.Cleanup(func() {
		require.NoError(t, env.close())
		require.NoDirExists(t, env.dir)
	})

	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			require.NoError(t, env.run(t.Context(), s, narrator{Writer: t.Output()}))
		})
	}

	t.Run("a wrong outcome ends its scenario", func(t *testing.T) {
		wrong := scenario{name: "wrong", run: func(s *scenarioRun) {
			s.requireGone(s.apply(testcluster.ConfigMaps(1))...)
			t.Error("the scenario went on")
		}}
		require.ErrorContains(t, env.run(t.Context(), wrong, narrator{Writer: io.Discard}), "still there")
	})
}
