// Freezes all that a script can reach without making it, so that no call can leave anything for the next.
(() => {
  // These hold state of their own, or queue work.
  delete Error.stackTraceLimit;
  delete Error.prepareStackTrace;
  for (const name of ["Atomics", "SharedArrayBuffer", "queueMicrotask"]) delete globalThis[name];

  const { defineProperty, freeze, getOwnPropertyDescriptor, getPrototypeOf } = Object;
  const iterator = [][Symbol.iterator]();
  // No name leads to the prototypes of these.
  const unnamed = [function* () {}, async function () {}, async function* () {}, iterator, ""[Symbol.iterator]()];
  unnamed.push(new Map().keys(), new Set().keys(), "".matchAll(/x/g), iterator.take(0), Iterator.concat?.());
  unnamed.push(Iterator.from({ next() {} }), Iterator.zip?.([]), Iterator.zipKeyed?.({}));
  const reached = new Set([globalThis, ...unnamed.filter(Boolean).map(getPrototypeOf)]);

  // A frozen property would also forbid `error.name = …` or `counts.constructor = …` on what inherits it.
  const errors = [Error, EvalError, RangeError, ReferenceError, SyntaxError, TypeError, URIError];
  for (const { prototype } of [Object, Function, ...errors]) {
    for (const key of Object.getOwnPropertyNames(prototype)) {
      const { value, writable } = getOwnPropertyDescriptor(prototype, key);
      if (!writable) continue;
      reached.add(value);
      defineProperty(prototype, key, {
        get: () => value,
        set(own) {
          defineProperty(this, key, { value: own, writable: true, enumerable: true, configurable: true });
        },
      });
    }
  }

  for (const object of reached) {
    if (Object(object) !== object) continue;
    reached.add(getPrototypeOf(freeze(object)));
    for (const key of Reflect.ownKeys(object)) {
      const { value, get, set } = getOwnPropertyDescriptor(object, key);
      reached.add(value).add(get).add(set);
    }
  }
})();
