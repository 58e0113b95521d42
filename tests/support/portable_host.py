"""A compiled model run in Python, as a host runs it: by the portable planner, from its weights.

It may use only the variants that the model carries.
"""

import numpy as np
import safetensors.numpy

from shaderloom.runtime import formats
from shaderloom.runtime.backends.protocol import Command
from shaderloom.runtime.dispatch.launches import texture_type
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import Form
from shaderloom.tools.compile.devices import Devices
from shaderloom.tools.compile.planned import plan_model
from shaderloom.tools.compile.portable import planning
from shaderloom.tools.compile.portable.records import FAULTS, STORED
from shaderloom.tools.compile.rehearsal import Rehearsal
from shaderloom.tools.compile.remembering import remembering
from shaderloom.tools.export_tuning import Tuning


class _Carried(Rehearsal):
    def __init__(self, dispatcher, planned):
        super().__init__(dispatcher, planned.ops)
        self.kept = planned.variants.kept

    def best(self, request, call):
        among = self.kept[request.op] & (request.among or self.kept[request.op])
        return super().best(request._replace(among=among), call)


class PortableHost:
    def __init__(self, graphs, shapes=None, devices=None, tuning=None):
        self.context = context = next(iter(graphs.values())).device.context
        self.planned = planned = plan_model(
            graphs, shapes or {}, {}, devices or Devices([context.info], []), tuning or Tuning()
        )
        self.model, self.host = remembering(planned.model), _Carried(context.dispatcher, planned)
        self.memories = [[] for _ in self.model.methods]
        self.held, self.forms, self.plan = {}, {}, None
        weights = safetensors.numpy.load(planned.weights)
        for name, dtype, layout, shape, *_ in self.model.stored:
            form = self.forms[name] = Form(shape, dtype, layout)
            data = np.zeros(-(-form.nbytes // 4) * 4, np.uint8)
            if name in weights:
                data[: form.nbytes] = weights[name].reshape(-1).view(np.uint8)
            self.held[name] = context.memory.allocate(form)
            if data.size:
                context.backend.write(self.held[name].resource, data, form.extent)

    def arguments(self, feeds, method):
        """A method's place, the shapes of its inputs and state, and the numbers that it is fed."""
        index = [each.name for each in self.model.methods].index(method)
        own = self.model.methods[index]
        shapes = [np.shape(feeds[port.name]) for port in own.inputs]
        shapes += [self.forms[port.name].shape for port in own.states]
        fed = [np.ravel(feeds[p.name]).tolist() if p.leaf >= 0 else None for p in own.inputs]
        return index, shapes, fed + [feeds[port.name] for port in own.scalars]

    def resize(self, feeds, method="run"):
        index, shapes, fed = self.arguments(feeds, method)
        self.plan = planning.plan(self.host, self.model, index, self.memories[index], shapes, fed)
        return self.plan

    def run(self, feeds, method="run"):
        own = next(each for each in self.model.methods if each.name == method)
        plan, memory = self.resize(feeds, method), self.context.memory
        arrays = [formats.as_array(np.ravel(feeds[p.name]), p.dtype)[0] for p in own.inputs]
        wiring = plan.wiring
        storages = list(map(self._storage, wiring.resources, plan.rooms))
        for place, port, array in zip(wiring.filled, own.inputs, arrays, strict=True):
            if place >= 0:
                memory.write(storages[place], array, Form(array.shape, port.dtype, "row_major"))
        for place, words in zip(wiring.uploaded, plan.words, strict=True):
            form = Form((len(words),), "u32", "row_major")
            memory.write(storages[place], np.array(words, np.uint32), form)
        packing = [command for _, commands in wiring.packs for command in commands]
        for step, bindings, _ in (*packing, *wiring.commands):
            self._dispatch(*plan.steps[step], [p >= 0 and storages[p] for p in bindings])
        for resource, storage in zip(wiring.resources, storages, strict=True):
            if resource.role == FAULTS:
                op, messages = resource.detail
                flags = memory.read(storage, Form((len(messages),), "u32", "row_major"))
                if flags.any():
                    raise Error(f"{op}: {messages[flags.argmax()]}")
        return {
            port.name: memory.read(
                storages[place], Form((int(np.prod(shape)),), port.dtype, "row_major")
            ).reshape(shape)
            for port, place, shape in zip(own.outputs, wiring.returned, plan.shapes, strict=True)
        }

    def _storage(self, resource, room):
        """Whatever is not stored is new, and so poisoned, at every run."""
        memory = self.context.memory
        if resource.role == STORED:
            return self.held[resource.key]
        nbytes, extent = room
        if resource.dimensions > 1:
            sides = tuple(max(side, 1) for side in extent)
            return memory.take((sides, formats.TextureType(resource.dtype, resource.dimensions)))
        form = Form((nbytes // 4,), "u32", "row_major")
        storage = memory.allocate(form)
        if resource.role == FAULTS:
            memory.zero(storage, form, start=0)
        return storage

    def _dispatch(self, choice, dispatch, storages):
        context = self.context
        resources = tuple(
            storage.resource
            if storage
            else context.memory.placeholder(texture_type(choice.variant, binding))
            for storage, binding in zip(storages, dispatch.step.bindings, strict=True)
        )
        pipeline = context.pipelines.get(choice, dispatch)
        context.encoder.dispatch(Command(pipeline, resources, dispatch.params, dispatch.grid))
