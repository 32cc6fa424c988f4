package org.javatuples;

@SuppressWarnings("unchecked")
public final class Triplet<A, B, C> extends Tuple {
    public Triplet(A a, B b, C c) { super(a, b, c); }
    public static <A, B, C> Triplet<A, B, C> with(A a, B b, C c) { return new Triplet<>(a, b, c); }
    public A getValue0() { return (A) getValue(0); }
    public B getValue1() { return (B) getValue(1); }
    public C getValue2() { return (C) getValue(2); }
}
