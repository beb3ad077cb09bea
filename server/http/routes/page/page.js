// Whatever comes from the server is set as text, never as markup.

const SECONDS_PLOTTED = 60;
const LONGEST_TEXT_SHOWN = 20000;

const byId = (id) => document.getElementById(id);
const modes = byId('try').elements.mode;

let key = '';                // Kept only in this page's memory.
const versions = new Map();  // By path: its last totals, its plots' points and its button.
let chosen = null;           // One of those.
let form = null;             // What the chosen one takes, once that is known.

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

// A screen reader announces a status each time that it is set.
function say(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

const shorten = (text) =>
    text.length > LONGEST_TEXT_SHOWN ? `${text.slice(0, LONGEST_TEXT_SHOWN)}…` : text;
const round = (value) => (Number.isFinite(value) ? `${Number(value.toPrecision(3))}` : '–');
const percent = (share) => `${round(100 * share)}%`;

const ask = (path, options = {}) =>
    fetch(path, {...options, headers: key ? {Authorization: `Bearer ${key}`} : {}});

async function askForText(path) {
  const reply = await ask(path);
  if (reply.ok) return reply.text();
  throw Object.assign(new Error((await reply.json()).error), {status: reply.status});
}

// The list of models

function describe({version, state, traffic, shadow}) {
  const parts = [`version ${version}`, state];
  if (traffic !== undefined) parts.push(`${percent(traffic)} of traffic`);
  if (shadow !== undefined) parts.push(`shadow of ${percent(shadow)}`);
  return parts.join(', ');
}

function record(totals) {
  const path = `models/${encodeURIComponent(totals.name)}/versions/${totals.version}`;
  if (!versions.has(path)) {
    const button = element('button', totals.name, element('small'));
    button.onclick = () => choose(versions.get(path));
    versions.set(path, {path, button, item: element('li', button), points: []});
  }
  const one = versions.get(path);
  const before = one.totals;
  one.totals = {...totals, time: performance.now() / 1000};
  one.button.lastChild.textContent = describe(totals);
  if (before) {
    const gain = (name) => Math.max(one.totals[name] - before[name], 0);
    one.points.push({
      rate: gain('requests') / gain('time'),
      latency: (1000 * gain('seconds')) / gain('requests'),
      batch: gain('rows') / gain('runs'),
    });
    one.points = one.points.slice(-SECONDS_PLOTTED);
  }
  return one;
}

async function refresh() {
  const overview = JSON.parse(await askForText('v2/overview'));
  const stateBefore = chosen?.totals.state;
  const listed = overview.models.map(record);
  for (const one of versions.values()) {
    if (listed.includes(one)) continue;
    one.item.remove();
    versions.delete(one.path);
  }
  // Moving an item would take the keyboard's focus from it.
  listed.forEach(({item}, position) => {
    if (!item.isConnected) byId('models').insertBefore(item, byId('models').children[position]);
  });
  say('server', `${overview.version}, ${overview.ready ? 'ready' : 'not ready'}`);
  byId('sign-in').hidden = true;
  document.querySelector('main').hidden = listed.length === 0;
  if (listed.length === 0) return;
  if (!listed.includes(chosen))
    choose(listed[0]);
  else if (!form && chosen.totals.state !== stateBefore)
    choose(chosen);
  plot();
}

function report(error) {
  const needsKey = error.status === 401;
  byId('sign-in').hidden = !needsKey;
  if (needsKey) document.querySelector('main').hidden = true;
  const aboutKey = key ? 'That key was refused.' : 'This server asks for an API key.';
  say('server', needsKey ? aboutKey : `No answer: ${error.message}`);
}

function plot() {
  for (const name of ['rate', 'latency', 'batch']) {
    const values = chosen.points.map((point) => point[name]);
    const top = Math.max(0, ...values.filter(Number.isFinite));
    const strokes = values.map((value, i) => {
      if (!Number.isFinite(value)) return '';
      const at = `${SECONDS_PLOTTED - values.length + i} ${20 - (20 * value) / (top || 1)}`;
      return Number.isFinite(values[i - 1]) ? `L${at}` : `M${at}h0`;
    });
    byId(name).querySelector('path').setAttribute('d', strokes.join(''));
    byId(name).querySelector('b').textContent = round(values.at(-1));
    byId(name).querySelector('small').textContent = `The last minute, from 0 to ${round(top)}`;
  }
}

// The chosen model

function choose(one) {
  chosen?.button.removeAttribute('aria-current');
  chosen = one;
  form = null;
  one.button.setAttribute('aria-current', 'true');
  const {name, version, state} = one.totals;
  say('title', `${name}, version ${version}`);
  say('notice', state === 'idle' ? 'It loads at its first request.' : '');
  byId('details').hidden = true;
  byId('load').hidden = state !== 'idle';  // Looking at a model must not evict another.
  plot();
  if (state !== 'idle') open(one);
}

async function open(one) {
  try {
    const given = JSON.parse(await askForText(`v2/${one.path}/form`));
    given.sample = given.body ? JSON.stringify(given.example) :
                                await askForText(`v2/${one.path}/example`).catch(() => '{}');
    if (one === chosen && !form) show(given);
  } catch (error) {
    if (one === chosen) say('notice', error.message);
  }
}

function show(given) {
  form = given;
  const row = (role) => (tensor) => {
    const cells =
        [tensor.optional ? 'Optional input' : role, tensor.name, tensor.dtype, tensor.shape];
    return element('tr', ...cells.map((text) => element('td', text)));
  };
  byId('signature')
      .replaceChildren(...form.inputs.map(row('Input')), ...form.outputs.map(row('Output')));
  say('batching',
      form.batching.map((text) => `Batching: ${text}`).join('\n') || 'Each request runs alone.');

  const needed = form.inputs.filter((input) => !input.optional);
  const isOneText = needed.length === 1 && needed[0].dtype === 'string' && needed[0].rank <= 1;
  form.textInput = isOneText ? needed[0] : null;
  const exampleText = form.body === 'json' && typeof form.example.inputs === 'string';
  const offers = {text: isOneText || exampleText, file: form.body === 'bytes', json: true};
  for (const radio of modes) radio.disabled = !offers[radio.value];
  modes.value = Object.keys(offers).find((mode) => offers[mode]);
  byId('text').value = exampleText ? form.example.inputs : 'Hello';
  byId('json').value = form.sample;
  for (const id of ['notice', 'outcome', 'reply']) say(id, '');
  const hadFocus = document.activeElement === byId('load');
  byId('load').hidden = true;
  byId('details').hidden = false;
  showCall();
  if (hadFocus) byId(modes.value).focus();
}

// The request that the form stands for. Its body is JSON text, or a file.
function call() {
  const step = form.has_state ? `?sequence_id=${Date.now()}&sequence_start&sequence_end` : '';
  const plain = `v2/${chosen.path}/call${step}`;
  const path = form.body ? chosen.path + step : plain;
  if (modes.value === 'file') return {path, file: byId('file').files[0] ?? new File([], 'FILE')};
  if (modes.value === 'json') return {path, json: byId('json').value};
  const text = byId('text').value;
  if (!form.textInput) return {path, json: JSON.stringify({...form.example, inputs: text})};
  const {name, rank} = form.textInput;
  return {path: plain, json: JSON.stringify({[name]: rank ? [text] : text})};
}

function showCall() {
  for (const {value} of modes) byId(value).hidden = value !== modes.value;
  const {path, json, file} = call();
  const url = new URL(path, document.baseURI).href;
  const inShell = (text) => `'${text.replaceAll('\'', '\'\\\'\'')}'`;
  const inPython = JSON.stringify;
  const name = file?.name ?? (json.length > LONGEST_TEXT_SHOWN ? 'request.json' : null);

  const curl = [`curl -s ${inShell(url)}`];
  if (key) curl.push('-H "Authorization: Bearer $API_KEY"');
  curl.push(name ? `--data-binary ${inShell(`@./${name}`)}` : `--data-raw ${inShell(json)}`);
  say('curl', curl.join(' \\\n  '));

  const data = name ? `open(${inPython(name)}, "rb")` : `${inPython(json)}.encode()`;
  const options = [inPython(url), `data=${data}`];
  if (key) options.push('headers={"Authorization": "Bearer " + os.environ["API_KEY"]}');
  say('python', [
    ...(key ? ['import os'] : []),
    'import requests',
    '',
    'reply = requests.post(',
    ...options.map((option) => `    ${option},`),
    ')',
    'print(reply.text)',
  ].join('\n'));
}

async function send() {
  const asked = form;
  const {path, json, file} = call();
  say('outcome', 'Waiting…');
  say('reply', '');
  const reply = await ask(path, {method: 'POST', body: file ?? json});
  const text = await reply.text();
  if (asked !== form) return;
  const timing = (reply.headers.get('server-timing') ?? '').replace(/;dur=([\d.]+)/g, ' $1 ms');
  const id = `id ${reply.headers.get('x-request-id')}`;
  say('outcome', [`Status ${reply.status}`, timing, id].filter(Boolean).join(', '));
  say('reply', shorten(text));
}

byId('try').oninput = showCall;
byId('try').onsubmit = (event) => {
  event.preventDefault();
  send().catch((error) => say('outcome', `No answer: ${error.message}`));
};
byId('load').onclick = () => {
  say('notice', 'Loading…');
  open(chosen);
};
byId('sign-in').onsubmit = (event) => {
  event.preventDefault();
  key = byId('key').value.trim();
  refresh().catch(report);
};

for (;;) {
  if (!document.hidden && byId('sign-in').hidden) await refresh().catch(report);
  await new Promise((wake) => setTimeout(wake, 1000));
}
