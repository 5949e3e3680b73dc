"""Demotion of a loop-carried accumulator to the memref element that receives it, so that the loop can be raised."""

from nestjit.analysis.dependence import DependenceAnalysis, get_subscripts
from nestjit.analysis.effects import get_effects, get_ops_between, is_dead, is_read_only
from nestjit.dialects import Trait, has_trait, is_pure
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op, Value


def demote_accumulators(parent: Op, dependences: DependenceAnalysis) -> None:
    """Demote the accumulator of each loop directly in `parent` whose single result is only stored."""
    for loop in parent.body:
        if has_trait(loop, Trait.COUNTED_LOOP) and (store := _find_result_store(loop, dependences)):
            demote_accumulators(_demote_iter_arg(loop, store), dependences)


def _find_result_store(loop: Op, dependences: DependenceAnalysis) -> Op | None:
    """Return the store of the result of `loop`, if executing it in every iteration would be unobservable."""
    if len(loop.results) != 1 or len(loop.result.users) != 1 or not is_read_only(loop):
        return None
    [store] = loop.result.users
    if not has_trait(store, Trait.STORE) or store.parent is not loop.parent:
        return None
    is_address_available = all(
        value.dominates(loop) for value in store.get_values("dest") + store.get_values("indices")
    )
    if not is_address_available or not all(map(is_pure, get_ops_between(loop, store))):
        return None
    [write] = get_effects(store)
    return store if all(dependences.can_commute(write, read, loop, {}) for read in get_effects(loop)) else None


def _demote_iter_arg(loop: Op, store: Op) -> Op:
    init, builder = loop.get_operand("inits"), Builder.create_before(loop)
    if not _is_init_in_memory(init, loop, store):
        builder.insert(store.clone({loop.result: init}))
    body = loop.body.clone({})
    new_loop = builder.create(loop.name, {**loop.groups, "inits": ()}, attributes=loop.attributes, regions=[body])
    address = {"source": store.get_values("dest"), "indices": store.get_values("indices")}
    attributes = {name: attribute for name, attribute in store.attributes.items() if name == "map"}
    accumulator = Builder(body, body.first, store.location).create_value(
        store.name.replace("store", "load"), address, init.type, attributes
    )
    body.arguments.pop().replace_uses(accumulator)
    Builder.create_before(body.terminator).insert(store.clone({loop.result: body.terminator.operands[0]}))
    body.terminator.set_operands(operands=())
    store.erase()
    loop.erase()
    if init.producer and is_dead(init.producer):
        init.producer.erase()
    return new_loop


def _is_init_in_memory(init: Value, loop: Op, store: Op) -> bool:
    """Return whether the element that `store` writes already holds `init` on entry to `loop`."""
    load = init.producer
    if load is None or not has_trait(load, Trait.LOAD) or load.parent is not loop.parent:
        return False
    is_same_element = load.get_operand("source") is store.get_operand("dest") and get_subscripts(
        load
    ) == get_subscripts(store)
    return is_same_element and all(map(is_read_only, get_ops_between(load, loop)))
