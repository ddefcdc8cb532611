package kube

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"teardown.dev/teardown/internal/object"
)

// Expect tells the client which kinds a job has objects of, each with the name of
// its CRD, or "" if it has none. If one of them drops out of discovery, its objects
// are unknown and not absent, unless that CRD is seen to be gone. Call it before
// the client is shared.
func (c *Client) Expect(ctx context.Context, kinds map[schema.GroupKind]string) {
	c.expected = kinds
	c.catalog.Store(c.withUnserved(ctx, c.Catalog()))
}

func (c *Client) withUnserved(ctx context.Context, catalog *object.Catalog) *object.Catalog {
	unserved := map[schema.GroupKind]error{}
	for kind, crd := range c.expected {
		t, err := catalog.Type(kind)
		if t != nil || err != nil {
			continue
		}
		err = c.checkCRDIsGone(ctx, catalog, kind, crd)
		if err != nil {
			unserved[kind] = err
		}
	}
	return catalog.WithUnserved(unserved)
}

func (c *Client) checkCRDIsGone(ctx context.Context, catalog *object.Catalog, kind schema.GroupKind, name string) error {
	_, gone := c.goneCRDs.Load(name)
	if gone {
		return nil
	}
	crds, err := catalog.Type(object.CRD)
	if name == "" || crds == nil || err != nil {
		return object.UnservedError{Kind: kind}
	}
	crd, err := c.getAs(ctx, crds, object.Ref{Name: name}, false)
	switch {
	case err != nil:
		return object.UnservedError{Kind: kind}
	case crd != nil:
		return object.UnservedError{Kind: kind, CRD: name}
	}
	c.goneCRDs.Store(name, true)
	return nil
}
