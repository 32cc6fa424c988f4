// Stands in for javatuples where the image lacks MultiPL-E's jar.
package org.javatuples;

import java.util.*;

public abstract class Tuple implements Iterable<Object>, Comparable<Tuple> {
    private final List<Object> values;

    protected Tuple(Object... values) { this.values = Collections.unmodifiableList(Arrays.asList(values)); }

    public int getSize() { return values.size(); }
    public Object getValue(int position) { return values.get(position); }
    public boolean contains(Object value) { return values.contains(value); }
    public int indexOf(Object value) { return values.indexOf(value); }
    public List<Object> toList() { return values; }
    public Object[] toArray() { return values.toArray(); }
    public Iterator<Object> iterator() { return values.iterator(); }
    public String toString() { return values.toString(); }
    public int hashCode() { return 31 + values.hashCode(); }

    public boolean equals(Object other) {
        return other != null && other.getClass() == getClass() && values.equals(((Tuple) other).values);
    }

    @SuppressWarnings("unchecked")
    public int compareTo(Tuple other) {
        for (int i = 0; i < Math.min(getSize(), other.getSize()); i++) {
            int order = ((Comparable<Object>) getValue(i)).compareTo(other.getValue(i));
            if (order != 0) return order;
        }
        return Integer.compare(getSize(), other.getSize());
    }
}
