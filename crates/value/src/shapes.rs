//! Caches the keys of recent objects, so that the next ones are read with one comparison a key.
//!
//! Keys form a tree: each node is a list of distinct keys, and its children are that list with one more. An object
//! whose keys are a node's has that *shape*, and needs no check for repeats. All of this is a cache. An object that
//! does not fit has no shape, and is read with the same result.

use std::cell::{Cell, RefCell};

use crate::bytes::{Block, differences};

const MAX_NODES: usize = 8192;
pub(crate) const MAX_KEYS_IN_SHAPE: usize = 1024;
const MAX_KEY_LENGTH: usize = 128;
/// An object that is keyed by ids would otherwise fill the tree.
const MAX_CHILDREN: usize = 12;
/// Records whose keys come in any order fill every tree, and learning costs more than reading without a shape.
const MAX_RESETS_WHILE_FULL: u32 = 4096;
const CACHED_POSITION_COUNT: usize = 512;

/// A node of the tree.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Shape(u16);

impl Shape {
    pub(crate) const UNKNOWN: Self = Self(0);
    /// The empty list of keys at the top of a document.
    pub(crate) const TOP: Self = Self(1);
}

/// The key that followed a shape last time.
#[derive(Clone, Copy)]
#[repr(C)]
struct Prediction {
    /// The `{` or comma before the key, the key with its quotes, and the colon.
    literal: [Block; 2],
    /// A bit for each byte of the literal in each block.
    masks: [u16; 2],
    length: u8,
    shape: Shape,
}

impl Default for Prediction {
    /// Nothing matches it, since 0xff is not UTF-8.
    fn default() -> Self {
        Self { literal: [[0xff; _]; _], masks: [1, 0], length: 0, shape: Shape::UNKNOWN }
    }
}

#[derive(Default)]
#[repr(C, align(16))]
struct Node {
    next: Prediction,
    parent: Shape,
    first_child: Shape,
    sibling: Shape,
    /// The empty list from which objects start that are within this key's value.
    inner: Shape,
    expected_length: u16,
    /// The last key with its quotes and colon.
    literal: Box<[u8]>,
}

/// The tree of shapes.
pub(crate) struct Shapes(Vec<Node>);

impl Default for Shapes {
    fn default() -> Self {
        Self(vec![Node::default(), Node::default()])
    }
}

/// The tree, in a form that a loop can keep in registers.
#[derive(Clone, Copy)]
pub(crate) struct ShapesView<'s>(&'s [Node]);

impl ShapesView<'_> {
    /// If `text` starts with a separator and the key that followed `shape` last time: the new shape, and the position
    /// after the colon.
    #[inline(always)]
    pub(crate) fn predict(self, shape: Shape, text: &[Block; 2]) -> Option<(Shape, usize)> {
        let next = &self.0.get(usize::from(shape.0))?.next;
        let differs = |block: usize| differences(&text[block], &next.literal[block]) as u16 & next.masks[block] != 0;
        if differs(0) || next.masks[1] != 0 && differs(1) {
            return None;
        }
        Some((next.shape, usize::from(next.length % 32)))
    }
}

impl Shapes {
    #[inline(always)]
    fn node(&self, shape: Shape) -> &Node {
        &self.0[usize::from(shape.0)]
    }

    fn node_mut(&mut self, shape: Shape) -> &mut Node {
        &mut self.0[usize::from(shape.0)]
    }

    #[inline(always)]
    pub(crate) fn view(&self) -> ShapesView<'_> {
        ShapesView(&self.0)
    }

    /// The shape that `shape` has with one more key, which is given with its quotes and has no escapes.
    pub(crate) fn extend(&mut self, shape: Shape, quoted: &[u8]) -> Shape {
        if shape == Shape::UNKNOWN {
            return shape;
        }
        let is_key = |node: &Node| node.literal.strip_suffix(b":") == Some(quoted);
        let (mut child, mut children) = (self.node(shape).first_child, 0);
        while child != Shape::UNKNOWN && !is_key(self.node(child)) {
            (child, children) = (self.node(child).sibling, children + 1);
        }
        if child == Shape::UNKNOWN {
            let sibling = self.node(shape).first_child;
            let lists = std::iter::successors(Some(self.node(shape)), |node| Some(self.node(node.parent)));
            let earlier = lists.take_while(|node| !node.literal.is_empty());
            let has_capacity = children < MAX_CHILDREN && self.0.len() < MAX_NODES && quoted.len() <= MAX_KEY_LENGTH;
            if !has_capacity || earlier.enumerate().any(|(count, node)| count + 1 >= MAX_KEYS_IN_SHAPE || is_key(node))
            {
                return Shape::UNKNOWN;
            }
            let literal = [quoted, b":"].concat().into();
            child = self.add(Node { parent: shape, sibling, literal, ..Node::default() });
            self.node_mut(shape).first_child = child;
        }
        self.expect(shape, child);
        child
    }

    fn expect(&mut self, shape: Shape, child: Shape) {
        let (separator, key) =
            (if self.node(shape).literal.is_empty() { b'{' } else { b',' }, &self.node(child).literal);
        let (length, mut literal) = (key.len() + 1, [Block::default(); 2]);
        if length < size_of_val(&literal) {
            literal[0][0] = separator;
            literal.as_flattened_mut()[1..length].copy_from_slice(key);
            let mask = (1_u32 << length) - 1;
            let masks = [mask as u16, (mask >> 16) as u16];
            self.node_mut(shape).next = Prediction { literal, masks, length: length as u8, shape: child };
        }
    }

    /// If `text` starts with the key that followed `shape` last time: the new shape, and the length with the colon.
    pub(crate) fn predict_bare_key(&self, shape: Shape, text: &[u8]) -> Option<(Shape, usize)> {
        let next = self.node(shape).next.shape;
        let key = &self.node(next).literal;
        (next != Shape::UNKNOWN && text.starts_with(key)).then_some((next, key.len()))
    }

    /// The shape from which an object starts that is within the value of the last key of `outer`.
    #[inline(always)]
    pub(crate) fn start_within(&mut self, outer: Shape) -> Shape {
        if self.node(outer).inner == Shape::UNKNOWN && self.0.len() < MAX_NODES {
            self.node_mut(outer).inner = self.add(Node::default());
        }
        self.node(outer).inner
    }

    /// How many members the last object had that started from `start`.
    #[inline(always)]
    pub(crate) fn expected_length(&mut self, start: Shape) -> &mut u16 {
        &mut self.node_mut(start).expected_length
    }

    #[cold]
    fn add(&mut self, node: Node) -> Shape {
        self.0.push(node);
        Shape((self.0.len() - 1) as u16)
    }
}

/// Where objects of one shape have one key.
#[derive(Clone, Copy, Default)]
struct CachedPosition {
    key_and_shape: u64,
    /// [`usize::MAX`] where they do not have it.
    position: usize,
}

/// The shapes and key positions that one worker has seen.
pub(crate) struct ShapeCache {
    pub(crate) shapes: RefCell<Shapes>,
    positions: [Cell<CachedPosition>; CACHED_POSITION_COUNT],
    resets_while_full: u32,
}

impl Default for ShapeCache {
    fn default() -> Self {
        Self { shapes: RefCell::default(), positions: std::array::from_fn(|_| Cell::default()), resets_while_full: 0 }
    }
}

impl ShapeCache {
    /// Clears the cache if the tree has long been full. Exclusive access shows that no object still has one of its shapes.
    #[inline]
    pub(crate) fn evict_if_full(&mut self) {
        self.resets_while_full += u32::from(self.shapes.get_mut().0.len() >= MAX_NODES);
        if self.resets_while_full > MAX_RESETS_WHILE_FULL {
            *self = Self::default();
        }
    }

    #[inline(always)]
    fn slot(&self, shape: Shape, key_id: u64) -> (&Cell<CachedPosition>, u64) {
        let slot = &self.positions[(key_id as usize).wrapping_add(usize::from(shape.0) * 9) % CACHED_POSITION_COUNT];
        (slot, key_id << 16 | u64::from(shape.0))
    }

    /// The cached position of `key_id` in objects of `shape`. It is past their end if they do not have the key.
    #[inline(always)]
    pub(crate) fn get_position(&self, shape: Shape, key_id: u64) -> Option<usize> {
        let (slot, key_and_shape) = self.slot(shape, key_id);
        (slot.get().key_and_shape == key_and_shape).then(|| slot.get().position)
    }

    pub(crate) fn cache_position(&self, shape: Shape, key_id: u64, position: usize) {
        if shape != Shape::UNKNOWN {
            let (slot, key_and_shape) = self.slot(shape, key_id);
            slot.set(CachedPosition { key_and_shape, position });
        }
    }
}
