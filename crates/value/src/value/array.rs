//! Arrays: a view of parsed JSON, or a range of a buffer that only ever grows.

use std::cell::Cell;
use std::fmt;
use std::ops::Range;

use bumpalo::collections::Vec;

use super::Value;
use super::json::Container;
use crate::Arena;

/// An array. Copies share their elements, and none ever sees a change made through another.
#[derive(Clone, Copy)]
pub struct Array<'a>(Form<'a>);

#[derive(Clone, Copy)]
enum Form<'a> {
    Parsed(&'a Container<'a>),
    Built { buffer: &'a Buffer<'a>, start: u32, end: u32 },
}

/// The array that ends at `used` may claim the spare cells, since no other can see them.
struct Buffer<'a> {
    cells: &'a [Cell<Value<'a>>],
    used: Cell<usize>,
}

impl<'a> Array<'a> {
    /// Takes over `items`.
    #[inline]
    pub fn from_vec(items: Vec<'a, Value<'a>>) -> Self {
        let length = items.len();
        Self::with_spare_cells(items, length)
    }

    #[inline]
    fn with_spare_cells(items: Vec<'a, Value<'a>>, length: usize) -> Self {
        let bump = items.bump();
        let cells = Cell::from_mut(items.into_bump_slice_mut()).as_slice_of_cells();
        Self(Form::Built {
            buffer: bump.alloc(Buffer { cells, used: Cell::new(length) }),
            start: 0,
            end: length as u32,
        })
    }

    #[inline]
    pub(crate) fn parsed(container: &'a Container<'a>) -> Self {
        Self(Form::Parsed(container))
    }

    /// The JSON that this array is a view of.
    #[inline]
    pub(crate) fn container(self) -> Option<&'a Container<'a>> {
        if let Form::Parsed(container) = self.0 { Some(container) } else { None }
    }

    /// The number of elements.
    #[inline]
    pub fn len(self) -> usize {
        match self.0 {
            Form::Parsed(container) => container.members.len(),
            Form::Built { start, end, .. } => (end - start) as usize,
        }
    }

    /// Whether there are no elements.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// The element at `index`.
    #[inline]
    pub fn get(self, index: usize) -> Option<Value<'a>> {
        (index < self.len()).then(|| self.at(index))
    }

    #[inline(always)]
    fn at(self, index: usize) -> Value<'a> {
        match self.0 {
            Form::Parsed(container) => container.value(index),
            Form::Built { buffer, start, .. } => Value::copy_from_cell(&buffer.cells[start as usize + index]),
        }
    }

    /// The elements in order.
    #[inline]
    pub fn iter(self) -> impl ExactSizeIterator<Item = Value<'a>> + DoubleEndedIterator + Clone {
        Elements { array: self, positions: 0..self.len() }
    }

    /// A copy of the elements that can be changed.
    pub fn to_vec(self, arena: &'a Arena) -> Vec<'a, Value<'a>> {
        Vec::from_iter_in(self.iter(), arena.bump())
    }

    /// The elements in `range`, which must be within the array.
    pub fn slice(self, arena: &'a Arena, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.len());
        match self.0 {
            Form::Parsed(_) => Self::from_vec(Vec::from_iter_in(range.map(|index| self.at(index)), arena.bump())),
            Form::Built { buffer, start, .. } => {
                Self(Form::Built { buffer, start: start + range.start as u32, end: start + range.end as u32 })
            }
        }
    }

    /// This array with `item` at its end. Pushing onto each result in turn takes constant time on average.
    pub fn push(self, arena: &'a Arena, item: Value<'a>) -> Self {
        if let Form::Built { buffer, start, end } = self.0
            && buffer.used.get() == end as usize
            && let Some(spare) = buffer.cells.get(end as usize)
        {
            spare.set(item);
            buffer.used.set(end as usize + 1);
            return Self(Form::Built { buffer, start, end: end + 1 });
        }
        let length = self.len() + 1;
        let capacity = length + length / 2 + 2;
        let mut items = Vec::with_capacity_in(capacity, arena.bump());
        items.extend(self.iter());
        items.push(item);
        items.resize(capacity, Value::Null);
        Self::with_spare_cells(items, length)
    }
}

#[derive(Clone)]
struct Elements<'a> {
    array: Array<'a>,
    positions: Range<usize>,
}

impl<'a> Iterator for Elements<'a> {
    type Item = Value<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Value<'a>> {
        Some(self.array.at(self.positions.next()?))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.positions.size_hint()
    }
}

impl DoubleEndedIterator for Elements<'_> {
    fn next_back(&mut self) -> Option<Self::Item> {
        Some(self.array.at(self.positions.next_back()?))
    }
}

impl ExactSizeIterator for Elements<'_> {}

impl fmt::Debug for Array<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
